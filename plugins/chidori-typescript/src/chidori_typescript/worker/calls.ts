// The calls that the agent has issued and that have no result yet.

import type { Data } from "../chidori.d.ts";
import { asJson, capture, type Failure, type Outcome, rebuild, usageError } from "./failures.ts";
import { framesOf, here } from "./project.ts";

type Issued = [ordinal: number, name: string, args: unknown, site: string | null, hints: unknown];

interface CallOptions {
  /** The stack of the agent's own call, if that was before an await. */
  origin?: string;
  hints?: object;
  signal?: AbortSignal;
  /** A step's body, which the engine asks for only when it has no record of the result. */
  body?: () => unknown;
}

interface Waiting extends PromiseWithResolvers<unknown> {
  origin: string;
  body?: () => unknown;
  /** Whether the run's end waits for it. */
  owed: () => boolean;
}

// These take a moment, and an agent that does not await one still means it to happen.
const BRIEF = /^(memory|workspace|app_data|compensation|spawn_agent|send_agent)$/;
// These may be the slow losers of a race. Once they have started, the engine decides their fate.
const OUTWARD = /^(http|tool)$/;

const waiting = new Map<number, Waiting>();
const issued: Issued[] = [];
const cancels: number[] = [];
let ordinals = 0, firstOfTurn = 0;
export let inStep = false;

export function refuseInStep(what: string): void {
  if (inStep) throw usageError(`A step cannot use ${what}, as a replay skips it. Move that out.`);
}

export function call<T = Data>(name: string, args: object, options: CallOptions = {}): Promise<T> {
  refuseInStep(`the call ${name}`);
  const { origin = here(), hints = null, signal, body } = options;
  const copy = asJson(`An argument of ${name}`, args);
  const ordinal = ordinals++;
  const [frame] = framesOf(origin);
  const owed = () => BRIEF.test(name) || (OUTWARD.test(name) && ordinal >= firstOfTurn);
  const pending = { ...Promise.withResolvers(), origin, body, owed };
  waiting.set(ordinal, pending);
  issued.push([ordinal, name, copy, frame ? `${frame.file}:${frame.line}` : null, hints]);
  signal?.addEventListener("abort", () => {
    if (waiting.delete(ordinal)) cancels.push(ordinal);
    pending.reject(signal.reason);
  });
  return pending.promise as Promise<T>;
}

/** Return whether anything was waiting for that call. */
export function settle(ordinal: number, value: unknown, failed: boolean): boolean {
  const pending = waiting.get(ordinal);
  if (failed) pending?.reject(rebuild(value as Failure, pending.origin));
  else pending?.resolve(value);
  return waiting.delete(ordinal);
}

export function compute(ordinal: number): Outcome {
  inStep = true;
  try {
    return { value: asJson("A step's result", waiting.get(ordinal)?.body?.()) };
  } catch (error) {
    return { error: capture(error) };
  } finally {
    inStep = false;
  }
}

export function beginTurn(): void {
  firstOfTurn = ordinals;
}

/** Return the calls that would be lost if the run ended now. */
export function owedCalls(): Promise<unknown>[] {
  return [...waiting.values()].filter((each) => each.owed()).map((each) => each.promise);
}

export function anyWaiting(): boolean {
  return waiting.size > 0;
}

export function takeNews(): { calls: Issued[]; cancels: number[] } {
  return { calls: issued.splice(0), cancels: cancels.splice(0) };
}
