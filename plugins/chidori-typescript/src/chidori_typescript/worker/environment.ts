// `process.env`. What the run reads from it is recorded, so a replay sees the same.

import { inStep } from "./calls.ts";

export type Variables = Record<string, string>;
export type Read = [kind: string, name: string, value: unknown];

const known = new Map<string, unknown>();
const unreported: Read[] = [];

export function recall(reads: Read[] | null): void {
  for (const [kind, name, value] of reads ?? []) known.set(`${kind}/${name}`, value);
}

export function takeReads(): Read[] {
  return unreported.splice(0);
}

function read<T>(kind: string, name: string, present: T): T {
  const key = `${kind}/${name}`;
  if (known.has(key)) return known.get(key) as T;
  if (!inStep) {
    known.set(key, present);
    unreported.push([kind, name, present]);
  }
  return present;
}

export function installEnvironment(given: Variables): void {
  const variables = new Map(Object.entries(given));

  function lookUp(name: string | symbol): string | undefined {
    if (typeof name === "symbol") return undefined;
    const present = variables.get(name);
    const seen = read("env", name, present ?? null);
    // A stored read may hold a bare placeholder, with no reference by which to fill it in.
    return (seen === `__redacted_${name}__` ? present : undefined) ?? seen ?? undefined;
  }

  process.env = new Proxy({}, {
    get: (edits, name) => name in edits ? Reflect.get(edits, name) : lookUp(name),
    set: (edits, name, value) => Reflect.set(edits, name, String(value)),
    has: (edits, name) => name in edits || lookUp(name) !== undefined,
    ownKeys: (edits) => [
      ...new Set([...read("env_names", "", [...variables.keys()]), ...Reflect.ownKeys(edits)]),
    ],
    getOwnPropertyDescriptor(edits, name) {
      const value = Object.hasOwn(edits, name) ? Reflect.get(edits, name) : lookUp(name);
      const descriptor = { value, configurable: true, enumerable: true, writable: true };
      return value === undefined ? undefined : descriptor;
    },
  });
}
