"""A TypeScript run sees the same world again, and loads the same code."""

import json
import time

import pytest

import chidori
from support.typescript import failure_of, output_of, write_agent


async def test_every_clock_and_source_of_randomness_replays(project):
    top = (
        'import nodeCrypto, { randomBytes, randomUUID } from "node:crypto"; '
        'import { setTimeout as sleep } from "node:timers/promises"; '
        'import { performance as nodePerformance } from "node:perf_hooks"; '
        'import { hrtime } from "node:process"; const loaded = [Date.now(), Math.random()];'
    )
    body = """
        await sleep(5);
        const exact = new Intl.DateTimeFormat("en", { second: "numeric", fractionalSecondDigits: 3 });
        return {
          now: Date.now(),
          clocks: [loaded, new Date(), Date(), performance.now(), performance.timeOrigin, exact.format(),
            nodePerformance.now(), hrtime(), String(Temporal.Now.instant()), exact.formatToParts()],
          drawn: [Math.random(), Math.random(), crypto.randomUUID(), randomUUID(), nodeCrypto.randomInt(2 ** 40),
            crypto.getRandomValues(new Uint32Array(2)).join(), randomBytes(8).toString("hex")],
        };
    """
    began = time.time()

    first, second = [await output_of(project, body, top=top) for _ in range(2)]

    assert began <= first["now"] / 1000 <= time.time()
    assert len({*first["drawn"], *second["drawn"]}) == 14


async def test_all_race_and_any_replay_in_the_order_that_happened(project):
    body = """
        const order = [];
        const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
        const job = async (n) => {
          await (n % 2 ? sleep(Math.random() * 8) : chidori.memory.get("k"));
          await crypto.subtle.digest("SHA-256", new Uint8Array(n % 3 ? 1 : 500_000));
          await new Blob(["x"]).text();
          await chidori.log(`job ${n}`);
          order.push(n);
          if (n === 0) throw Error("first");
          return n;
        };
        const hashed = [];
        await Promise.all([2_000_000, 1].map((size) =>
          crypto.subtle.digest("SHA-256", new Uint8Array(size)).then(() => hashed.push(size))));
        const jobs = [...Array(20).keys()].map(job);
        const winners = [await Promise.any(jobs), await Promise.race(jobs.slice(10))];
        await Promise.allSettled(jobs);
        return { hashed, winners, order };
    """

    output = await output_of(project, body)

    assert sorted(output["order"]) == list(range(20))
    assert output["hashed"] == [2_000_000, 1]


async def test_a_call_may_be_awaited_at_the_top_level(project):
    top = 'const text = await chidori.template("{{ 6 * 7 }}"); await new Promise((r) => setTimeout(r));'

    assert await output_of(project, "return text;", top=top) == "42"


async def test_process_env_holds_only_the_agents_variables_and_no_credential_is_kept(project):
    write_agent(
        project,
        "const { REGION, HOME, API_KEY } = process.env;\n"
        "await chidori.log(`using ${API_KEY}`);\n"
        "return [REGION, HOME, API_KEY.length > 0, Object.keys(process.env)];",
    )
    given = {"CHIDORI_AGENT_ENV": json.dumps({"REGION": "eu", "API_KEY": "sk-1f2e3d4c5b6a7988"})}

    view = await project.run({}, "agent.ts", env=project.env | given)

    assert view.output == ["eu", None, True, ["REGION", "API_KEY"]]
    assert b"sk-1f2e" not in project.stored_bytes()
    async with project.open() as engine:
        await engine.verify(view.id)


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("API_KEY", "%s"),
        ("AUTHORIZATION", "Bearer %s"),
        ("DATABASE", "postgres://me:%s@db.test/shop"),
        ("FEED", "https://feed.test/?key=%s"),
        ("REMOTE", "https://%s@git.test/repo"),
    ],
)
async def test_a_credential_in_process_env_is_never_stored_and_may_be_rotated(project, name, form):
    write_agent(
        project,
        f'const secret = process.env.{name}; await chidori.log(secret); await chidori.input("Go?");\n'
        'return secret.includes("second-9876543210");',
    )
    project.env["CHIDORI_AGENT_ENV"] = json.dumps({name: form % "first-0123456789"})
    paused = await project.run({}, "agent.ts")
    project.env["CHIDORI_AGENT_ENV"] = json.dumps({name: form % "second-9876543210"})

    assert project.json("answer", paused.id, "yes") is True
    assert b"0123456789" not in project.stored_bytes()


async def test_console_output_goes_to_stderr_and_a_replay_is_silent(project, capfd):
    body = 'console.log("a", { b: 1 }); process.stdout.write("c"); writeSync(1, "d");'

    await output_of(project, body, top='import { writeSync } from "node:fs";')

    assert capfd.readouterr() == ("", "a { b: 1 }\ncd")


async def test_relative_imports_are_recorded_and_a_run_resumes_on_them(project):
    project.write("lib/index.ts", 'export * from "./words.js"; export type Unused = 1;')
    project.write("lib/data.json", '{"end": "!"}')
    words = project.write(
        "lib/words.ts",
        """
        const quote = /["'`]/, text = `${"}"} import "./no.ts"`; // import "./no.ts"
        import data from "./data.json" with { type: "json" };
        export enum Word { Hello = "hello" }
        export const end = data.end;
        """,
    )
    project.write("lib/no.ts", "")
    body = 'return Word.Hello + await chidori.input("Who?") + end;'
    write_agent(project, body, 'import { end, Unused, Word } from "./lib";')
    paused = await project.run({}, "agent.ts")
    words.unlink()

    async with project.open() as engine:
        with pytest.raises(chidori.Divergence, match=r"lib/words\.ts"):
            await engine.resume(paused.id, source="unchanged")
        run = await engine.resume(paused.id, source="recorded")
        await run.answer(" you")

        assert await run.result() == "hello you!"
    assert b"no.ts" not in project.journal().read_bytes()


async def test_a_changed_call_stops_the_replay_and_cannot_be_caught(project):
    body = 'try { await chidori.memory.get("%s"); } catch {}'
    await output_of(project, body % "a")
    write_agent(project, body % "b")

    async with project.open() as engine:
        with pytest.raises(chidori.Divergence, match=r"agent\.ts:2"):
            await engine.replay("last")


async def test_json_is_imported_with_or_without_its_attribute(project):
    (project.dir / "d.json").write_bytes(b'\xef\xbb\xbf{"a":\r\n 1}')
    project.write("b.ts", 'export { default } from "./d.json" with { type: "json" };')
    top = 'import a from "./d.json"; import b from "./b.ts";'

    assert await output_of(project, "return [a, b];", top=top) == [{"a": 1}] * 2


async def test_an_error_shows_the_typescript_lines(project):
    project.write(
        "a b/lïb.ts",
        "interface Gone {\n  a: 1;\n}\nexport function fail() {\n  throw new RangeError('far');\n}",
    )

    view = await failure_of(project, "\n\n1;\nfail();", top='import { fail } from "./a b/lïb.ts";')

    assert view.error == "RangeError: far"
    assert 'File "agent.ts", line 3' in view.traceback
    assert (
        "File \"a b/lïb.ts\", line 5, in fail\n    throw new RangeError('far');" in view.traceback
    )


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("type A = 1;\n\nconst = 3;", r"agent\.ts.*3"),
        ("export const other = 1;", "has no entry"),
        ('import "./gone.ts";', r"imports \./gone\.ts, which is not there"),
        ('import "not-installed";', "not-installed, which is not in node_modules"),
        ('import "chidori";', 'is in "chidori:agent"'),
        ('import "./bad.json" with { type: "json" };', r"bad\.json is not JSON"),
        ('import "../outside.ts";', "outside"),
        ('import "./.hidden/a.json";', "hidden"),
        ('await import("./agent.ts");', "dynamic import"),
    ],
)
async def test_check_says_why_an_agent_does_not_load(project, source, error):
    project.write("bad.json", "{,}")
    for name, text in {"agent.ts": source, "../outside.ts": "", ".hidden/a.json": "1"}.items():
        project.write(name, text)

    async with project.open() as engine:
        with pytest.raises(chidori.SourceError, match=error):
            await engine.check("agent.ts")
