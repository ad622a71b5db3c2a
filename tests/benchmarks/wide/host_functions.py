"""Each host function in each language, as a whole run on a warm engine.

A case of `project/calls.*` makes its calls once for each of 30 numbers, on state that grows with
them.
"""

import asyncio
import json
import sys
from pathlib import Path

from support.web_server import WebServer

_AGENTS = {"python": "calls.py", "typescript": "calls.ts", "starlark": "calls.star"}
_REPEATS = 30
# Each of these starts a process or an agent, and a run may have only so many actors at once.
_FEWER_REPEATS = dict.fromkeys(
    ("call_agent", "actors", "branch", "agents", "continue_as_new", "shell"), 3
)
# As docs/starlark.md says, each caught error costs a pass over the work so far.
_GROWTH = {"starlark try_call": 100}

_STARLARKS_OWN = {"permit_tool", "read_file", "list_dir", "write_file"}
_IN_STARLARK = _STARLARKS_OWN | {
    *("prompt", "tool", "list_tools", "call_agent", "http", "input", "log", "mark"),
    *("template", "memory", "shell"),
}
_HAS = {
    "python": lambda name: name not in {*_STARLARKS_OWN, "prompt_usage"},
    "typescript": lambda name: name not in {*_STARLARKS_OWN, "continue_as_new", "shell"},
    "starlark": lambda name: name in _IN_STARLARK,
}


def measure(bench, table, sizes):
    """Return the host functions that no case called."""
    server = Path(__file__).parents[2] / "support/mcp_server.py"
    shop = {"command": sys.executable, "args": [str(server), "stdio"]}
    bench.write("mcp.json", json.dumps({"mcpServers": {"shop": shop}}))
    with WebServer() as web:
        called = asyncio.run(_measure(bench, table, sizes, web.url))
    offered = sorted({name for plugin in bench.json("plugins") for name in plugin["calls"]})
    return [
        f"{language} {name}"
        for language, has in _HAS.items()
        for name in offered
        if has(name) and name not in called[language] and not table.wanted
    ]


async def _measure(bench, table, sizes, url):
    called = {language: set() for language in _AGENTS}
    async with bench.open() as engine:
        for language, agent in _AGENTS.items():
            for case in await (await engine.start(agent)).result():
                if table.wanted not in (name := f"{language} {case}"):
                    continue
                # The first use of a function may start a process.
                await _complete(await engine.start(agent, _input(bench, case, 1, url)))
                for size in sizes:
                    count = _FEWER_REPEATS.get(case, _REPEATS) * size
                    for timed in table.rounds(name, _GROWTH.get(name, 10)):
                        input = _input(bench, case, count, url)
                        with timed():
                            run = await _complete(await engine.start(agent, input))
                        records = (await engine.recording(run.id)).records()
                        called[language] |= {record["function"] for record in records}
                        if case == "continue_as_new":
                            # Only the detached agent's own runs record it.
                            assert (await run.result()) == count
                            called[language].add(case)
    return called


def _input(bench, case, count, url):
    return {"case": case, "count": count, "key": bench.fresh_name(), "url": url}


async def _complete(run):
    while (view := await run.settled()).status == "paused":
        await (run.answer("yes") if view.questions else run.signal("go"))
    assert view.status == "completed", view.traceback or view.error or view
    return run
