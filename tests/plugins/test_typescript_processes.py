"""What a TypeScript run's process may do, and when it ends."""

import asyncio
import subprocess

import pytest

from support.project import eventually, wait_until
from support.typescript import output_of, write_agent
from support.web_server import WebServer


@pytest.fixture
def processes(project):
    """Give a function that lists this project's processes, which name its node_modules."""
    (project.dir / "node_modules").mkdir()

    def listed():
        lines = subprocess.check_output(["ps", "axww", "-o", "pid,command"], text=True).splitlines()
        return {line.split()[0] for line in lines if f"={project.dir}/node_modules" in line}

    return listed


async def test_an_agent_cannot_read_write_connect_or_start_anything(project, processes):
    project.write(".env", "API_KEY=1")
    body = """
        const tries = [
          () => Deno.readTextFile(`${import.meta.dirname}/.env`),
          () => fs.readFileSync(".env"),
          () => Deno.writeTextFile("node_modules/new.txt", ""),
          () => Deno.connect({ hostname: "127.0.0.1", port: input.port }),
          () => new Deno.Command("/bin/echo").output(),
        ];
        const names = [];
        for (const attempt of tries) names.push(await Promise.try(attempt).catch((error) => error.name));
        return [names, typeof localStorage, typeof Worker];
    """

    with WebServer() as web:
        output = await output_of(project, body, {"port": web.port}, 'import fs from "node:fs";')

    assert output == [["NotCapable"] * 5, "undefined", "undefined"]


@pytest.mark.parametrize(
    ("fault", "timeout", "error"),
    [
        ("while (true) {}", "2", "CHIDORI_TURN_TIMEOUT"),
        ("for (const all = [];;) all.push(Array(1e5).fill(1));", "60", "CHIDORI_WORKER_MEMORY_MB"),
        ("for (const all = [];;) all.push(new Uint8Array(1e8));", "60", "allocation failed"),
    ],
)
async def test_a_runaway_agent_fails_alone_and_leaves_no_process(
    project, processes, fault, timeout, error
):
    write_agent(
        project, f'await chidori.log("a");\nawait chidori.log("b");\n{fault}', name="runaway.ts"
    )
    write_agent(project, 'return await chidori.input("Still there?");')
    project.env |= {"CHIDORI_TURN_TIMEOUT": timeout, "CHIDORI_WORKER_MEMORY_MB": "64"}

    async with project.open() as engine:
        bystander = await engine.start("agent.ts")
        await bystander.settled()
        view = await (await engine.start("runaway.ts")).settled()
        await bystander.answer("yes")

        assert error in view.error
        assert ("runaway.ts:3" in view.error) == error.startswith("CHIDORI")
        assert await bystander.result() == "yes"
    assert not processes()


@pytest.mark.parametrize(
    ("body", "where"),
    [
        ("while (true) {}", "its start"),
        (
            'await chidori.log("a");\nawait chidori.step("s", () => { while (true) {} });',
            "agent.ts:3",
        ),
        ('await chidori.log("a");\nawait chidori.input("Go?");\nwhile (true) {}', "agent.ts:3"),
    ],
)
async def test_a_runaway_agent_is_told_where_it_last_was(project, body, where):
    write_agent(project, body)
    project.env["CHIDORI_TURN_TIMEOUT"] = "2"

    view = await project.run({}, "agent.ts")
    if view.questions:
        async with project.open() as engine:
            await (run := await engine.run(view.id)).answer("yes")
            view = await run.settled()

    assert view.error.endswith(f"{where}.")


def test_an_endless_loop_ends_when_its_engine_is_killed(project, processes):
    write_agent(project, 'console.log("spinning"); while (true) {}')

    with project.spawn("run", "agent.ts") as engine:
        try:
            assert "spinning\n" in engine.stderr
            assert processes()
        finally:
            engine.kill()

    wait_until(lambda: not processes())


async def test_a_dropped_run_holds_no_process_and_wakes_in_a_spare(project, processes):
    write_agent(project, 'return [await chidori.input("Go?"), Deno.pid];')

    async with project.open() as engine:
        run = await engine.start("agent.ts")
        await run.settled()
        own = processes()
        await run.interrupt()
        await eventually(lambda: (now := processes()) and not now & own)
        spares = await asyncio.to_thread(wait_until, lambda: len(now := processes()) == 4 and now)
        await run.answer("yes")
        answer, pid = await run.result()

    assert own
    assert (answer, str(pid) in spares) == ("yes", True)
