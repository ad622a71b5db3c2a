// `prompt` and `context`: a dialogue as an immutable value, and the tool loop that extends it.

import type {
  Block,
  CacheTtl,
  Chidori,
  CompactOptions,
  Context,
  Data,
  PromptOptions,
  RequestOptions,
  Tools,
} from "../chidori.d.ts";
import { call } from "../worker/calls.ts";
import { chidoriError, messageOf, usageError } from "../worker/failures.ts";
import { here } from "../worker/project.ts";
import { hash } from "../worker/randomness.ts";
import { expect, given } from "./calls.ts";
import {
  chain,
  characters,
  type Message,
  ofType,
  quoted,
  sendable,
  text,
  textOf,
} from "./messages.ts";
import { Toolbox, toolResult } from "./tools.ts";

const FENCE = /^```[\w-]*[ \t]*\r?\n?(.*)```$/s;
const TURNS = 10, TURNS_WITH_HANDLES = 8;
const SUMMARISE = "Summarise the conversation above for an assistant who will continue it. Keep " +
  "every fact, decision, name and open question that may matter later.";

export const context: Chidori["context"] = (options) =>
  new Dialogue(options?.system ?? undefined, new Toolbox(options?.tools ?? []));

export async function prompt(asked: string, options: PromptOptions = {}): Promise<Data> {
  expect("The text of chidori.prompt", asked, "string");
  expect("The second argument of chidori.prompt", options, "object");
  expect("tools", options.tools ?? [], "list");
  if (options.tools?.length) return (await context().user(asked).prompt(options)).text;
  const origin = here();
  const args = { text: asked, ...given({ system: options.system }), ...requestArgs(options) };
  return answerOf(await call("prompt", args, { origin }), options, origin);
}

/** Return the options that the engine acts on, without those that are at their default. */
function requestArgs(options: PromptOptions): Record<string, unknown> {
  return given({
    model: options.model,
    max_tokens: options.maxTokens,
    temperature: options.temperature,
    type: options.type,
    format: options.format === "text" ? null : options.format,
    cache: options.cache === true ? "5m" : options.cache,
    non_empty: options.nonEmpty === false ? false : null,
    allow_truncated: options.allowTruncated ? true : null,
  });
}

function answerOf(reply: string, { format, strict }: PromptOptions, origin: string): unknown {
  if (format !== "json") return reply;
  try {
    return JSON.parse(reply.trim().match(FENCE)?.[1] ?? reply);
  } catch (error) {
    if (strict === false) return reply;
    const message = `The reply was ${JSON.stringify(reply.slice(0, 200))}, and it is not JSON ` +
      `(${messageOf(error)}). Ask more firmly, or pass strict: false to get the text.`;
    throw chidoriError("ModelError", message, origin);
  }
}

class Dialogue implements Context {
  readonly #system?: string;
  readonly #tools: Toolbox;
  readonly #last?: Message;

  constructor(system: string | undefined, tools: Toolbox, last?: Message) {
    this.#system = system;
    this.#tools = tools;
    this.#last = last;
  }

  system(more: string): Dialogue {
    expect("The system text", more, "string");
    return new Dialogue([this.#system, more].filter(Boolean).join("\n\n"), this.#tools, this.#last);
  }

  tools(tools: Tools): Dialogue {
    return new Dialogue(this.#system, new Toolbox(tools), this.#last);
  }

  doc(label: string, content: string): Dialogue {
    expect("A document", content, "string");
    const tagged = `<document label=${JSON.stringify(label)}>\n${content}\n</document>`;
    return this.#plus({ role: "user", blocks: [text(tagged)], kind: "doc" });
  }

  user(said: string): Dialogue {
    expect("A message", said, "string");
    return this.#plus({ role: "user", blocks: [text(said)], kind: "said" });
  }

  assistant(said: string): Dialogue {
    expect("A message", said, "string");
    return this.#plus({ role: "assistant", blocks: [text(said)] });
  }

  toolResult(id: string, content: unknown, isError = false): Dialogue {
    return this.#plus({ role: "user", blocks: [toolResult(id, content, isError)] });
  }

  cacheBreakpoint(ttl: CacheTtl = "5m"): Dialogue {
    if (ttl !== "5m" && ttl !== "1h") throw usageError(`A cache lasts "5m" or "1h", not ${ttl}.`);
    // Providers cache the system text and tools unasked.
    if (!this.#last?.blocks.length) return this;
    const blocks = this.#last.blocks.with(-1, { ...this.#last.blocks.at(-1)!, cache: ttl });
    return new Dialogue(this.#system, this.#tools, { ...this.#last, blocks, knownAs: undefined });
  }

  digest(): string {
    const messages = chain(this.#last).map(({ role, blocks }) => [role, blocks]);
    return hash(JSON.stringify([this.#system, messages])).toString("hex");
  }

  estimateTokens(): number {
    const sizes = chain(this.#last).flatMap(({ blocks }) => blocks.map(characters));
    return Math.ceil(sizes.reduce((sum, size) => sum + size, this.#system?.length ?? 0) / 4);
  }

  async respond(options: RequestOptions = {}) {
    const origin = here();
    const { blocks, stopReason, digest, after } = await this.#under(options).#turn(options, origin);
    const usage = await call("prompt_usage", { digest }, { origin });
    const response = {
      content: textOf("text", blocks),
      blocks: structuredClone(blocks),
      toolCalls: ofType("tool_use", blocks).map(({ id, name, input }) => ({ id, name, input })),
      stopReason,
      inputTokens: usage.input_tokens ?? 0,
      outputTokens: usage.output_tokens ?? 0,
      cacheCreationTokens: usage.cache_creation_tokens ?? 0,
      cacheReadTokens: usage.cache_read_tokens ?? 0,
      ...given({ reasoning: textOf("reasoning", blocks) || null }),
    };
    return { response, context: this.#continuedBy(after) };
  }

  async prompt(options: PromptOptions = {}) {
    const origin = here();
    let dialogue = this.#under(options);
    const tools = dialogue.#tools;
    const maxTurns = options.maxTurns ?? (tools.handles.size ? TURNS_WITH_HANDLES : TURNS);
    for (let turn = 1;; turn++) {
      const { blocks, after } = await dialogue.#turn(options, origin);
      const uses = ofType("tool_use", blocks);
      if (!uses.length) {
        const answer = answerOf(textOf("text", blocks), options, origin);
        return { text: answer, context: this.#continuedBy(after) };
      }
      if (!(turn < maxTurns)) {
        const message = `The model was still calling tools after ${turn} turns. ` +
          "Raise maxTurns, or tell it when to stop.";
        throw chidoriError("ModelError", message, origin);
      }
      const results = [];
      for (const use of uses) results.push(await tools.answer(use, origin));
      dialogue = after.#plus({ role: "user", blocks: results });
    }
  }

  /** A turn runs from one `user` message to the next, so a tool call stays with its result. */
  async compact(options: CompactOptions = {}): Promise<Dialogue> {
    const { keepTurns = 2, budgetTokens = -1, instructions = SUMMARISE, model, maxTokens } =
      options;
    if (this.estimateTokens() <= budgetTokens) return this;
    const messages = chain(this.#last), last = this.#last;
    const starts = messages.flatMap(({ kind }, index) => kind === "said" ? [index] : []);
    const answered = last?.role === "assistant" && !ofType("tool_use", last.blocks).length;
    const kept = Math.max(keepTurns, answered ? 0 : 1);
    if (starts.length <= kept) return this;
    const older = messages.splice(0, kept ? starts.at(-kept)! : messages.length);
    const blocks = [
      ...older.filter(({ kind }) => kind !== "doc").flatMap(quoted),
      text(instructions),
    ];
    const summary = await new Dialogue(undefined, new Toolbox([]), { role: "user", blocks })
      .#turn({ model, maxTokens, type: "compaction", cache: false }, here());
    const told = ["Summary of the conversation so far:", textOf("text", summary.blocks)].map(text);
    const head = new Dialogue(this.#system, this.#tools)
      .#plus(...older.filter(({ kind }) => kind === "doc"), { role: "user", blocks: told });
    return (options.ttl ? head.cacheBreakpoint(options.ttl) : head)
      .#plus(...messages.map((message) => ({ ...message, knownAs: undefined })));
  }

  /** The engine has the dialogue up to the last reply, so only what is new is sent. */
  async #turn(options: PromptOptions, origin: string) {
    const fresh = chain(this.#last, (message) => message.knownAs);
    if (!fresh.length) {
      throw usageError("This context has nothing to reply to. Add a user message.");
    }
    const known = fresh[0].earlier?.knownAs, system = this.#system, tools = this.#tools;
    const args: Data = { after: known?.digest, ...sendable(fresh), ...requestArgs(options) };
    if (system !== known?.system) args.system = system ?? null;
    if (tools !== known?.tools && (!tools.isEmpty || known?.tools.isEmpty === false)) {
      args.tools = await tools.describe(origin);
    }
    // A bare text would get a bare reply, with no digest.
    if (!known && !args.tools) args.messages ??= [];
    const reply = await call("prompt", args, { origin });
    const { digest, stopReason = "end_turn" } = reply;
    const blocks: Block[] = reply.blocks ?? [text(reply.content)];
    const after = this.#plus({ role: "assistant", blocks, knownAs: { digest, system, tools } });
    return { blocks, stopReason, digest, after };
  }

  /** `system` and `tools` given to one prompt hold for that prompt alone. */
  #under({ system, tools }: RequestOptions): Dialogue {
    const instructed = system ? this.system(system) : this;
    return tools ? instructed.tools(tools) : instructed;
  }

  #continuedBy(other: Dialogue): Dialogue {
    return new Dialogue(this.#system, this.#tools, other.#last);
  }

  #plus(...messages: Message[]): Dialogue {
    let last = this.#last;
    for (const message of messages) last = { ...message, earlier: last };
    return new Dialogue(this.#system, this.#tools, last);
  }
}
