"""What `chidori:agent` offers."""

import json

import pytest

from support.fake_model import Fake, calls, says, texts
from support.typescript import failure_of, output_of, write_agent


async def test_a_prompts_options_reach_the_model_and_fenced_json_is_parsed(project):
    model = Fake(says('```json\n{"a": 1}\n```'), says("not JSON"))
    body = """
        const options = { system: "Be brief.", maxTokens: 9, temperature: 0, cache: "1h" };
        return [
          await chidori.prompt("one", { ...options, format: "json" }),
          await chidori.prompt("two", { format: "json", strict: false }),
          await chidori.prompt("three", { format: "json" }).catch((error) => error.name),
        ];
    """

    assert await output_of(project, body, plugins=[model]) == [{"a": 1}, "not JSON", "ModelError"]
    first = model.requests[0]
    assert (first.max_tokens, first.temperature, first.cache) == (9, 0, "1h")
    assert first.system.startswith("Be brief.")


async def test_a_tools_throw_reaches_the_model_and_the_turn_cap_throws(project):
    model = Fake(calls(("broken", {}), ("unknown", {})))
    body = """
        const broken = defineTool({ name: "broken", run() { throw new Error("jammed"); } });
        await chidori.prompt("go", { tools: [broken] });
    """

    view = await failure_of(project, body, plugins=[model])

    assert "still calling tools after 8 turns" in view.error
    assert 'File "agent.ts", line 3' in view.traceback
    results = model.requests[1].messages[-1]["content"]
    assert [(each["content"], each["is_error"]) for each in results] == [
        ("jammed", True),
        ("no tool is named unknown; use broken", True),
    ]
    assert {record["site"] for record in await project.records()} == {"agent.ts:3"}


async def test_a_context_is_a_value_and_respond_leaves_tool_calls_to_the_agent(project):
    model = Fake(calls(("look", {"q": 1})), says("Found."))
    body = """
        const base = chidori.context({ system: "Four", tools: [defineTool({ name: "look", run() {} })] });
        const { response, context } = await base.doc("d", "text").cacheBreakpoint().user("hi").respond();
        const unanswered = await context.user("and?").prompt().catch((error) => error.name);
        const { text } = await context.toolResult(response.toolCalls[0].id, { n: 1 }).prompt();
        const { blocks, ...rest } = response;
        return [rest, unanswered, text, base.estimateTokens(), base.digest() === context.digest()];
    """

    response, *rest = await output_of(project, body, plugins=[model])

    assert response == {
        "content": "",
        "toolCalls": [{"id": "id0", "name": "look", "input": {"q": 1}}],
        "stopReason": "tool_use",
        "inputTokens": 1000,
        "outputTokens": 100,
        "cacheCreationTokens": 0,
        "cacheReadTokens": 0,
        "reasoning": "Hmm.",
    }
    assert rest == ["UsageError", "Found.", 1, False]
    assert model.requests[1].messages[0]["content"][0]["cache"] == "5m"
    assert model.requests[1].messages[-1]["content"][0]["content"] == '{"n":1}'


async def test_a_conversation_journals_only_what_is_new_and_compacts(project):
    model = Fake(says("r1"), says("r2"), says("summary"), says("r3"))
    body = """
        const talk = chidori.conversation({ system: "S", compact: { budgetTokens: 1, keepTurns: 1 } });
        for (const message of ["m1", "m2", "m3"]) await talk.say(message);
        return [talk.length, talk.history().at(-1)];
    """

    output = await output_of(project, body, plugins=[model])

    assert output == [3, {"role": "assistant", "text": "r3"}]
    assert texts(model.requests[3]) == [
        "user: Summary of the conversation so far:summary",
        *("user: m2", "assistant: r2", "user: m3"),
    ]
    assert "m1" not in json.dumps((await project.records())[1]["args"])


def test_a_conversations_loop_alternates_input_and_replies(project):
    project.write(
        "agent.ts",
        "export async function agent(_, chidori) { return await chidori.conversation().loop(); }",
    )

    history = project.json(
        "run", "agent.ts", input="hi\nQuit\nmore\n", env={"CHIDORI_TEST_LLM_RESPONSE": "ho"}
    )

    assert [each["text"] for each in history] == ["hi", "ho"]


async def test_the_standard_library_branches_and_compensations_work(project):
    project.write("child.ts", "export const agent = (input) => input.n * 2;")
    body = """
        const { memory, workspace, appData } = chidori;
        await memory.set("k", { $bytes: "just data" }, { namespace: "n" });
        const written = await workspace.write("a/b.txt", await chidori.template("{{ x }}!", { x: 1 }));
        await appData.write("CREATE TABLE t (n)");
        await appData.write("INSERT INTO t VALUES (?)", [7]);
        const branches = await chidori.branch([{ source: "child.ts", input: { n: 2 } }]);
        return [
          await memory.list({ namespace: "n" }), await memory.get("k"),
          await memory.delete("k", { namespace: "n" }),
          written.bytes, await workspace.read("a/b.txt"), await workspace.remove("a/b.txt", "done"),
          Object.keys((await workspace.manifest()).deleted), await appData.query("SELECT n FROM t"),
          branches[0].output, await chidori.compensation.register("undo", "child.ts"),
          (await chidori.alarm(0)).timedOut, (await chidori.util.tryCall(() => chidori.tool("none"))).ok,
        ];
    """

    assert await output_of(project, body) == [
        *([{"key": "k", "value": {"$bytes": "just data"}}], None, True),
        *(2, "1!", None, ["a/b.txt"], [{"n": 7}]),
        *(4, {"registered": True}, True, False),
    ]


async def test_util_limits_concurrency_and_retries_on_the_runs_clock(project):
    body = """
        let running = 0, most = 0, tries = 0;
        const job = (n) => async () => {
          most = Math.max(most, ++running); await chidori.mark(); running--; return n;
        };
        const results = await chidori.util.parallel([1, 2, 3].map(job), { concurrency: 2 });
        const began = Date.now(), flaky = () => { if (++tries < 3) throw Error("no"); return tries; };
        const retried = await chidori.util.retry(flaky, { delayMs: 10, backoff: 2 });
        return [results, most, retried, Date.now() - began >= 30];
    """

    assert await output_of(project, body) == [[1, 2, 3], 2, 3, True]


async def test_a_step_is_skipped_on_replay_and_may_make_no_call(project, capfd):
    body = """
        const drawn = await chidori.step("draw", () => { console.log("computing"); return Math.random(); });
        const refused = await chidori.step("call", () => chidori.log("x")).catch((error) => error.name);
        return [drawn, Math.random(), refused];
    """

    assert (await output_of(project, body))[2] == "UsageError"
    assert capfd.readouterr().err == "computing\n"


async def test_input_that_misses_a_json_schema_gets_a_line_for_each_issue(project):
    schema = {
        "type": "object",
        "required": ["name"],
        "additionalProperties": False,
        "properties": {
            "age": {"type": "integer", "minimum": 0},
            "tags": {"maxItems": 1, "items": {"type": "string", "pattern": "^a"}},
            "kind": {"enum": [{"a": 1}]},
        },
    }
    source = f'import {{ run }} from "chidori:agent"; run(() => 1, {{ inputSchema: {json.dumps(schema)} }});'
    project.write("agent.ts", source)

    view = await project.run({"age": -1, "tags": ["b", 2], "kind": {"a": 1}, "x": 0}, "agent.ts")

    assert view.error.splitlines() == [
        "invalid input:",
        "  name: is required",
        "  age: must be at least 0",
        "  tags: must have a length of at most 1",
        "  tags.0: must match ^a",
        "  tags.1: expected string, got number",
        "  x: is not allowed",
    ]
    assert "InputValidationError" in view.traceback


def test_log_takes_what_console_log_does(project):
    write_agent(
        project,
        """
        await chidori.log("n", 3);
        await chidori.log({ a: 1 }, [2]);
        await chidori.log("failed", new Error("no"));
        """,
    )

    assert project.cli("run", "agent.ts").stderr.splitlines()[1:] == [
        "n value=3",
        '{"a":1} value=[2]',
        'failed value="Error: no"',
    ]


def test_a_default_fits_a_choice_as_an_answer_does(project):
    write_agent(project, "return chidori.input('Go?', { choices: ['Yes', 'No'], default: 'no' });")

    assert project.json("run", "agent.ts", input="\n") == "No"


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("await chidori.prompt(chidori.template('x'));", "Is an `await` missing?"),
        ("defineTool({ name: 'x' });", "needs a `name` and a `run`"),
        ("return { a: chidori.template('x') };", '"a" is a promise'),
        ("await chidori.prompt('Hi', 'gpt-4o');", "must be an object"),
        ("return 1n;", "output cannot be written as JSON"),
        ("await new Promise(() => {});", "can never happen"),
        ("setTimeout(() => { throw Error('late'); }); await chidori.signal('x');", "Error: late"),
        ("Deno.readTextFileSync('notes.md');", "Use chidori.workspace"),
        ("process.exit(0);", "cannot exit"),
    ],
)
async def test_a_mistake_fails_the_run_and_is_named(project, body, error):
    assert error in (await failure_of(project, body)).error
