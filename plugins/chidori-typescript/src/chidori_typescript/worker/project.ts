// The agent's own files, as the engine sent them, and where in them the agent is.

export interface Program {
  root: string;
  entry: string;
  files: Record<string, string>;
  /** For each file, the file that each of its relative imports means. */
  links: Record<string, Record<string, string>>;
}

export interface RunSpec {
  seeds: [firstDelivery: number, seed: string][];
  check_only: boolean;
  /** Whether each step needs a hint that changes when its code does. */
  versions: boolean | "steps";
}

interface Frame {
  file: string;
  line: number;
  function?: string;
}

const FRAME = /^\s+at (?:async )?(?:(.*?) \()?(file:\/\/.*):(\d+):\d+\)?$/gm;
const names = new Map<string, string>();
export let program: Program, spec: RunSpec;

export function adopt(givenProgram: Program, givenSpec: RunSpec): void {
  program = givenProgram;
  spec = givenSpec;
  for (const name of Object.keys(program.files)) names.set(urlOf(name), name);
}

export function urlOf(name: string): string {
  return new URL(`file://${`${program.root}/${name}`.replace(/[%#?\\]/g, encodeURIComponent)}`)
    .href;
}

export function nameOf(url: string | undefined): string | undefined {
  return names.get(url ?? "");
}

/** Return the frames of a stack that are in the agent's files, innermost first. */
export function framesOf(stack: string): Frame[] {
  return [...stack.matchAll(FRAME)].flatMap(([, called, url, line]) => {
    const file = nameOf(url) ?? nameOf(URL.parse(url)?.href);
    return file ? [{ file, line: Number(line), function: called }] : [];
  });
}

/** Return the present stack. Take it before any await, after which the caller may be off it. */
export function here(): string {
  return String(new Error().stack);
}
