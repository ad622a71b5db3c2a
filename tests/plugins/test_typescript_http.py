"""Requests from TypeScript, and from the packages that it imports."""

import gzip
import shutil
import subprocess
from pathlib import Path

import pytest

from support.server import Server
from support.typescript import output_of
from support.web_server import WebServer

EXAMPLES = Path(__file__).parents[2] / "docs/examples"


@pytest.fixture
def web(project):
    project.env["CHIDORI_HTTP_ALLOW_HOSTS"] = "127.0.0.1"
    with WebServer() as server:
        yield server


async def test_fetch_carries_json_bytes_and_forms_and_replays_offline(project, web):
    web.reply("/json", json={"n": 1}, status=404)
    web.reply("/bytes", b"\xff\x00")
    web.redirect("/moved", "/json")
    body = """
        const form = new FormData();
        form.set("a", "b");
        const moved = await fetch(new URL("/moved", input.url), { headers: { authorization: "Bearer hunter" + 2 } });
        const bytes = await fetch(`${input.url}/bytes`, { method: "PUT", body: new Uint8Array([254, 1]) });
        await fetch(new Request(`${input.url}/form`, { method: "POST", body: form }));
        const manual = await fetch(`${input.url}/moved`, { redirect: "manual" });
        return [moved.statusText, moved.redirected, await moved.json(), [...await bytes.bytes()], manual.status];
    """

    output = await output_of(project, body, {"url": web.url})

    assert output == ["Not Found", True, {"n": 1}, [255, 0], 302]
    moved, _, put, form, _ = web.requests
    assert (moved.headers["authorization"], put.body) == ("Bearer hunter2", b"\xfe\x01")
    assert form.headers["content-type"].partition("boundary=")[2].encode() in form.body
    assert b"hunter2" not in project.stored_bytes()


async def test_a_network_error_is_a_type_error_and_a_signal_aborts(project, web):
    body = """
        const name = (error) => error.name;
        return [
          await fetch(input.dropped).catch(name),
          await fetch(input.stalled, { signal: AbortSignal.timeout(20) }).catch(name),
        ];
    """
    urls = {"dropped": web.hang_up("/dropped"), "stalled": web.stall("/stalled")}

    assert await output_of(project, body, urls) == ["TypeError", "TimeoutError"]


async def test_a_write_or_request_that_nothing_awaits_is_still_made(project, web):
    body = """
        await Promise.race([fetch(input.stalled), new Promise((done) => setTimeout(done, 20))]);
        chidori.signal("never");
        chidori.workspace.write("note.txt", "kept");
        chidori.memory.set("key", "kept");
        fetch(input.hook, { method: "POST" });
        return 1;
    """
    urls = {"stalled": web.stall("/stalled"), "hook": web.reply("/hook")}

    assert await output_of(project, body, urls) == 1

    assert "/hook" in web.targets
    assert (project.dir / "note.txt").read_text() == "kept"
    assert "kept" in (project.dir / ".chidori/memory/default.json").read_text()


async def test_node_http_is_captured_however_a_package_reaches_it(project, web):
    web.reply("/zipped", gzip.compress(b"plain"), headers={"Content-Encoding": "gzip"})
    project.write("node_modules/old/package.json", '{"name": "old", "version": "1.2.3"}')
    project.write(
        "node_modules/old/index.js",
        'exports.required = require("http").get; exports.found = process.getBuiltinModule("https").get;',
    )
    top = 'import { get } from "node:http"; import old from "old";'
    body = """
        const read = (get) => new Promise((resolve, reject) =>
          get(input.url, async (response) => resolve(String(await response.toArray()))).on("error", reject));
        return [await read(get), await read(old.required), await read(old.found)];
    """

    assert await output_of(project, body, {"url": f"{web.url}/zipped"}, top) == ["plain"] * 3
    assert [record["site"] for record in await project.records()] == ["agent.ts:3"] * 3
    assert b'"old":"1.2.3"' in project.journal().read_bytes()


@pytest.mark.skipif(not shutil.which("npm"), reason="npm installs the packages")
async def test_zod_axios_and_node_fetch_work_from_node_modules(project, web):
    project.write("package.json", "{}")
    install = "npm install --silent --no-audit --ignore-scripts zod@4 axios@1 node-fetch@3"
    subprocess.run(install.split(), cwd=project.dir, check=True, timeout=120)
    project.write(
        "agent.ts",
        """
        import { run } from "chidori:agent";
        import { z } from "zod";
        import axios from "axios";
        import nodeFetch from "node-fetch";
        run(async ({ url, n }) => [(await axios.post(url, { n })).data, await (await nodeFetch(url)).json()], {
          inputSchema: z.object({ url: z.string(), n: z.number().default(7) }),
        });
        """,
    )

    output = await project.output({"url": web.reply("/a", json={"ok": 1})}, "agent.ts")
    refused = await project.run({"url": 1}, "agent.ts")

    assert output == [{"ok": 1}] * 2
    assert [request.body for request in web.requests] == [b'{"n":7}', b""]
    assert refused.error.startswith("invalid input:\n  url: ")


async def test_the_example_that_posts_asks_first_and_replays_offline(project, web):
    shutil.copy(EXAMPLES / "notify.ts", project.dir)
    project.env["CHIDORI_TEST_LLM_RESPONSE"] = "It is out."

    async with project.open(policy=None) as engine:
        run = await engine.start("notify.ts", {"url": web.url})
        (question,) = (await run.settled()).questions
        assert (question.kind, question.target, web.requests) == ("approval", "http", [])
        await run.answer("allow")
        assert await run.result() == {"status": 200, "text": "It is out."}
    del project.env["CHIDORI_TEST_LLM_RESPONSE"]

    assert "OK: run" in project.cli("verify", "notify.ts", "last").stdout
    assert [request.body for request in web.requests] == [b'{"text":"It is out."}']


def test_the_webhook_example_answers_with_its_own_status(project):
    shutil.copy(EXAMPLES / "webhook.ts", project.dir)

    with Server(project, "webhook.ts", env={"CHIDORI_TEST_LLM_RESPONSE": "bug"}) as server:
        created, refused = server.post("/issues", {"title": "It broke"}), server.get("/issues")

    assert (created.status, created.json, refused.status) == (201, {"label": "bug"}, 400)
