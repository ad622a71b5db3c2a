// Errors to data and back.

import { framesOf, program } from "./project.ts";

export interface Failure {
  type: string;
  message: string;
  traceback?: string;
}

export type Outcome = { value: unknown } | { error: Failure };

// Deno advises a flag that nobody can pass.
const DENO_REMEDY = /, run again with the --allow-\w+ flag/;
const OUR_REMEDY = ", which an agent does not have. Use chidori.workspace, fetch or an MCP tool.";
const recorded = new WeakMap<Error, Failure>();

/** Return one of Chidori's own errors, which agents tell apart by `name`. */
export function chidoriError(name: string, message: string, origin?: string): Error {
  return rebuild({ type: `chidori.errors:${name}`, message }, origin);
}

export function usageError(message: string): Error {
  return chidoriError("UsageError", message);
}

/** `origin` is the stack of the call that failed. */
export function rebuild(failure: Failure, origin?: string): Error {
  const error = new Error(failure.message);
  error.name = failure.type.replace(/^.*:/, "");
  recorded.set(error, failure);
  return origin ? locate(error, origin) : error;
}

export function locate(error: Error, origin: string): Error {
  error.stack = origin.replace(/^.*/, () => `${error.name}: ${error.message}`);
  return error;
}

export function messageOf(thrown: unknown): string {
  if (thrown instanceof Error) return String(thrown.message).replace(DENO_REMEDY, OUR_REMEDY);
  return typeof thrown === "string" ? thrown : Deno.inspect(thrown);
}

export function capture(thrown: unknown): Failure {
  const message = messageOf(thrown);
  if (!(thrown instanceof Error)) return { type: "javascript:Error", message };
  const earlier = recorded.get(thrown);
  // Chidori's commands show a traceback that is laid out as Python's are.
  const frames = framesOf(String(thrown.stack)).reverse().map((frame) => {
    const text = program.files[frame.file].split("\n")[frame.line - 1]?.trim().slice(0, 200);
    const within = frame.function ? `, in ${frame.function}` : "";
    return `  File "${frame.file}", line ${frame.line}${within}\n    ${text ?? ""}\n`;
  });
  const own = `Traceback (most recent call last):\n${frames.join("")}${thrown.name}: ${message}\n`;
  const inner = earlier?.traceback ? `${earlier.traceback.trimEnd()}\n\n` : "";
  return { type: earlier?.type ?? `javascript:${thrown.name}`, message, traceback: inner + own };
}

/** Return a copy of `value` as a replay will see it. */
export function asJson(
  what: string,
  value: unknown,
  replacer?: (key: string, value: unknown) => unknown,
): unknown {
  try {
    return JSON.parse(JSON.stringify(value, replacer) ?? "null");
  } catch (error) {
    throw chidoriError("ValueRefused", `${what} cannot be written as JSON: ${messageOf(error)}`);
  }
}
