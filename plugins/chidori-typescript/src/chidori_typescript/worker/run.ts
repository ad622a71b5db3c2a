// The run in this process: takes deliveries, lets the agent work until idle, and reports its turn.

import { entryOf } from "../api/entry.ts";
import { chidori } from "../api/agent.ts";
import { loopEmptied, nextTurnOfLoop, releaseOne } from "./background.ts";
import { anyWaiting, beginTurn, owedCalls, settle, takeNews } from "./calls.ts";
import { advanceTo } from "./clock.ts";
import { setAudible } from "./console.ts";
import { send } from "./engine.ts";
import { type Read, recall, takeReads } from "./environment.ts";
import { asJson, capture, type Outcome, usageError } from "./failures.ts";
import { importAgent, linked } from "./modules.ts";
import { spec } from "./project.ts";
import { rekey } from "./randomness.ts";
import { fire, firstTimer } from "./timers.ts";

type Delivery = [kind: number, number: number, time: number, value: unknown, Read[] | null];

const START = 0, RESULT = 1, ERROR = 2, TIMER = 3;
const PROGRESS_MILLISECONDS = 50;
const realTime = performance.now.bind(performance);

export class Run {
  readonly #seeds = new Map(spec.seeds);
  #outcome?: Outcome;
  #importing = false;

  constructor() {
    addEventListener("error", (event) => {
      event.preventDefault();
      this.#outcome ??= { error: capture(event.error) };
    });
    // A call that fails while the agent awaits another is no fault: it may be awaited next.
    addEventListener("unhandledrejection", (event) => event.preventDefault());
  }

  async deliver(deliveries: Delivery[], live: boolean): Promise<object> {
    setAudible(live);
    let stuck, lastSign = realTime();
    for (const [index, delivery] of deliveries.entries()) {
      if (this.#outcome || !this.#accept(delivery)) {
        stuck = index;
        break;
      }
      await this.#untilIdle();
      // The watchdog must see a long replay as many turns, not as one endless one.
      if (realTime() - lastSign > PROGRESS_MILLISECONDS) {
        lastSign = realTime();
        send("progress", null);
      }
    }
    if (!this.#outcome && !isWaiting()) this.#outcome = { error: capture(deadlock()) };
    const next = this.#outcome ? { outcome: this.#outcome } : { timer: firstTimer() };
    return { ...takeNews(), reads: takeReads(), stuck, ...next };
  }

  #accept([kind, number, time, value, reads]: Delivery): boolean {
    beginTurn();
    advanceTo(time);
    rekey(this.#seeds);
    recall(reads);
    if (kind === RESULT || kind === ERROR) return settle(number, value, kind === ERROR);
    if (kind === TIMER) return fire(number);
    if (kind === START) this.#runAgent(value);
    return kind === START;
  }

  async #untilIdle(): Promise<void> {
    do {
      // Deno takes an empty loop during a top-level await for a fatal error.
      while (this.#importing) {
        await nextTurnOfLoop();
        if (linked && !await releaseOne() && isWaiting() && this.#importing) return;
      }
      await loopEmptied();
    } while (await releaseOne());
  }

  async #runAgent(input: unknown): Promise<void> {
    try {
      this.#importing = true;
      const module = await importAgent().finally(() => this.#importing = false);
      const entry = entryOf(module.entry);
      const output = spec.check_only ? null : await entry(input, chidori);
      const value = asJson("The agent's output", output, refusePromise), owed = owedCalls();
      if (owed.length) await Promise.allSettled(owed);
      this.#outcome ??= { value };
    } catch (error) {
      this.#outcome ??= { error: capture(error) };
    }
  }
}

/** JSON would have it as `{}`. */
function refusePromise(key: string, value: unknown): unknown {
  if (value instanceof Promise) throw Error(`"${key}" is a promise. Is an \`await\` missing?`);
  return value;
}

function isWaiting(): boolean {
  return anyWaiting() || firstTimer() !== undefined;
}

function deadlock(): Error {
  return usageError(
    "The agent waits for something that can never happen: no call or timer is pending. " +
      "To wait for the outside world, use chidori.signal or chidori.input.",
  );
}
