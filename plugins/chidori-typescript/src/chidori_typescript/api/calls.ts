// Questions, signals, steps and notes.

import type { Chidori, Data } from "../chidori.d.ts";
import { call } from "../worker/calls.ts";
import { asJson, usageError } from "../worker/failures.ts";
import { spec } from "../worker/project.ts";
import { hash } from "../worker/randomness.ts";

const ALARM = "__chidori.alarm__";
const FOREVER_MILLISECONDS = 1e13;

export function expect(what: string, value: unknown, type: string): void {
  if ((Array.isArray(value) ? "list" : typeof value) === type) return;
  const shown = Deno.inspect(value).slice(0, 80);
  const hint = value instanceof Promise ? " Is an `await` missing?" : "";
  throw usageError(
    `${what} must be ${type === "object" ? "an" : "a"} ${type}, not ${shown}.${hint}`,
  );
}

export function milliseconds(what: string, value?: number | null): number | undefined {
  if (value === undefined || value === null) return undefined;
  expect(`${what}, in milliseconds,`, value, "number");
  return value >= FOREVER_MILLISECONDS ? undefined : Math.max(0, Math.round(value) || 0);
}

/** Leave out unused options, so that they are no part of the recorded call. */
export function given(options: object): Record<string, Data> {
  return Object.fromEntries(Object.entries(options).filter(([, value]) => value != null));
}

function folded(answer: string): string {
  return answer.replace(/\s/g, "").toLowerCase();
}

export const calls = {
  input(prompt, { choices, default: fallback, details, type } = {}) {
    expect("The prompt of chidori.input", prompt, "string");
    expect("choices", choices ?? [], "list");
    for (const choice of choices ?? []) expect("Each of the choices", choice, "string");
    expect("default", fallback ?? "", "string");
    if (fallback != null && choices?.length && !choices.map(folded).includes(folded(fallback))) {
      throw usageError(
        `The default "${fallback}" is not one of the choices: ${choices.join(", ")}.`,
      );
    }
    return call("input", given({ prompt, choices, default: fallback, details, type }));
  },

  signal(name, options) {
    const timeout_ms = milliseconds("timeoutMs", options?.timeoutMs);
    if (Array.isArray(name)) return call("signal_any", { names: name, timeout_ms });
    return call("signal", { name, timeout_ms });
  },

  pollSignal: (name) => call("poll_signal", { name }),

  alarm(delay) {
    expect("The delay of chidori.alarm", delay, "number");
    return call("signal", { name: ALARM, timeout_ms: milliseconds("The delay", delay) });
  },

  tool(name, args) {
    expect("The name of a tool", name, "string");
    return call("tool", { name, kwargs: args ?? {} });
  },

  call: (name, args) => call(String(name), { ...args }),

  callAgent(path, input) {
    expect("The path of chidori.callAgent", path, "string");
    return call("call_agent", { path, input: input ?? {} });
  },

  step(name, compute) {
    expect("The second argument of chidori.step", compute, "function");
    const body = () => {
      const value = compute();
      if (!(value instanceof Promise)) return value;
      throw usageError(`The step "${name}" must not be async. Await outside it.`);
    };
    const hints = spec.versions ? { version: hash(String(compute), 8).toString("hex") } : undefined;
    return call("step", { name }, { body, hints });
  },

  // People call this as they do console.log.
  log(message: unknown, fields: unknown) {
    const isData = typeof message === "object" && !(message instanceof Error);
    const value = fields instanceof Error ? String(fields) : asJson("The fields", fields);
    return call(
      "log",
      given({
        message: isData ? JSON.stringify(asJson("The message", message)) : String(message),
        fields: typeof value === "object" && !Array.isArray(value) ? value : { value },
      }),
    );
  },

  mark: (label, data) => call("mark", { label: label ?? null, data: data ?? null }),
} satisfies Partial<Chidori>;
