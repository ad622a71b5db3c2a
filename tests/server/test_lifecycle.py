import resource
from concurrent.futures import ThreadPoolExecutor

from support.project import wait_until
from support.server import Server

ASYNC = {"Prefer": "respond-async"}


def begin(server, agent, input):
    return server.post("/sessions", {"agent": agent, "input": input}, headers=ASYNC).json["id"]


def test_after_kill_9_runs_deadlines_and_streams_go_on(agents):
    with Server(agents, "--trusted") as server:
        asked = server.create("ask.py")["id"]
        with server.stream(
            "/sessions/stream", {"agent": "held.py", "input": {"until": "go"}}
        ) as stream:
            first = next(stream)
            wait_until(agents.tally)
            (held,) = (
                each["id"] for each in server.get("/sessions?status=running").json["sessions"]
            )
            timed = server.create("listen.py", {"names": ["never"], "timeout": 1.5})
            assert timed["pending_signal_deadline"].endswith("Z")
            server.kill()

        server.start()

        assert server.get(f"/sessions/{held}").json["status"] == "running"
        wait_until(lambda: len(agents.tally()) == 2)
        with server.stream(
            f"/sessions/{held}/stream", headers={"Last-Event-ID": first.id}
        ) as stream:
            agents.write("go", "")
            call, done = stream
        assert (first.data["seq"], call.data["seq"], done.data["output"]) == (1, 2, "released")
        assert server.wait_for(timed["id"], "completed")["output"] == ["timed out"]
        resumed = server.post(f"/sessions/{asked}/resume", {"response": "a"})
        assert resumed.json["pending_prompt"] == "Second?"


def test_sigterm_ends_streams_and_answers_waiting_requests_and_loses_no_run(agents):
    env = {"CHIDORI_DRAIN_TIMEOUT_MS": "200"}
    listening = {"agent": "listen.py", "input": {"names": ["never"]}}
    with (
        ThreadPoolExecutor() as pool,
        Server(agents, "--trusted", env=env) as server,
        server.stream("/sessions/stream", listening) as stream,
    ):
        assert next(stream).event == "paused"
        waiting = pool.submit(
            server.post, "/sessions", {"agent": "held.py", "input": {"until": "go"}}
        )
        wait_until(agents.tally)

        assert server.stop() == 0

        assert list(stream) == []
        assert waiting.result().status == 503
        assert "Traceback" not in server.log
        agents.write("go", "")
        server.start().wait_for(waiting.result().headers["Chidori-Run-Id"], "completed")


def test_a_full_server_says_it_is_busy_and_stays_healthy_while_an_agent_spins(agents):
    agents.agent(
        """
        @chidori.agent
        async def main():
            print("spinning", flush=True)
            while True:
                pass
        """,
        "spin.py",
    )
    env = {"CHIDORI_MAX_CONCURRENT_SESSIONS": "1", "CHIDORI_ACQUIRE_TIMEOUT_MS": "100"}
    with Server(agents, env=env | {"CHIDORI_DRAIN_TIMEOUT_MS": "100"}) as server:
        assert server.create("ask.py")["status"] == "paused"
        spinner = begin(server, "spin.py", {})
        wait_until(lambda: "spinning" in server.log)

        assert server.get("/health").status == 200
        for path in ("/sessions", "/sessions/stream"):
            busy = server.post(path, {"agent": "echo.py", "input": {}})
            assert (busy.status, busy.headers["Retry-After"]) == (503, "1")
            assert ("busy" in busy.json["error"], busy.json["acquire_timeout_ms"]) == (True, 100)

        assert server.get(f"/sessions/{spinner}").json["status"] == "running"
        assert server.stop() == 0


def test_after_an_edit_open_sessions_keep_their_source_unless_moved(shared):
    def deploy(question, version):
        source = f"""
            @chidori.agent
            async def main():
                return [await chidori.input({question!r}), {version!r}]
            """
        shared.project.agent(source, "edited.py")

    def resume(session, **fields):
        return shared.post(f"/sessions/{session['id']}/resume", {"response": "ok", **fields})

    deploy("Ready?", "old")
    kept, moved = shared.create("edited.py"), shared.create("edited.py")
    assert kept["source_change"] is None

    deploy("Something else?", "unfitting")
    assert "edited.py" in shared.get(f"/sessions/{kept['id']}").json["source_change"]
    assert resume(kept, allow_source_change=True).status == 409
    assert resume(kept).json["output"] == ["ok", "old"]

    deploy("Ready?", "newest")
    assert resume(moved, allow_source_change=True).json["output"] == ["ok", "newest"]


def test_a_restart_writes_the_files_that_a_crash_left_out(agents):
    agents.cli("run", "echo.py", "-i", "value=kept")
    output = agents.journal().with_name("output.json")
    output.unlink()
    output.with_name("runtime.snapshot.json").unlink()

    with Server(agents):
        wait_until(lambda: output.exists() and output.read_text() == '"kept"\n')


def test_the_command_line_works_beside_a_live_server(shared):
    project = shared.project
    session = shared.create("ask.py")["id"]

    assert project.json("run", "pay.py", "--trusted", "-i", "order=cli") == "paid cli"
    if "CHIDORI_RUN_STORE" not in project.env:  # In a cluster, the server would let go of it.
        assert "another process" in project.cli("resume", "ask.py", session, code=1).stderr
    project.cli("answer", session, "from the terminal")

    wait_until(lambda: shared.get(f"/sessions/{session}").json["pending_prompt"] == "Second?")
    done = shared.post(f"/sessions/{session}/resume", {"response": "yes"}).json
    assert done["output"] == ["from the terminal", "yes"]
    project.cli("verify", "ask.py", session)
    listed = shared.get("/sessions?limit=1").json["sessions"]
    assert shared.get(f"/sessions/{listed[0]['id']}").json["output"] == "paid cli"


def test_a_plugin_can_add_routes_and_a_transport(agents):
    agents.write("site/extra-1.dist-info/METADATA", "Name: extra\nVersion: 1\n")
    agents.write("site/extra-1.dist-info/entry_points.txt", "[chidori]\nextra = extra\n")
    agents.write(
        "site/extra.py",
        """
        from chidori.plugin import Transport, hookimpl

        class Queue(Transport):
            name = "queue"

            async def serve(self, engine):
                await engine.start("echo.py", {"value": "queued"}, run_id="from-queue")

            async def ask(self, question):
                return None

        @hookimpl
        def chidori_transports():
            return [Queue()]

        @hookimpl(optionalhook=True)
        def chidori_routes(engine):
            from aiohttp import web

            async def count(request):
                return web.json_response(await engine.count_runs())

            return [web.get("/count", count)]
        """,
    )
    with Server(agents, env={"PYTHONPATH": str(agents.dir / "site")}) as server:
        assert server.wait_for("from-queue", "completed")["output"] == "queued"
        assert server.get("/count").json == 1
        assert server.get("/count", headers={"Host": "rebound.example"}).status == 403


def test_paused_sessions_do_not_use_up_a_low_limit_of_descriptors(agents):
    def few_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))

    with Server(agents, preexec_fn=few_descriptors) as server:
        assert {server.create("ask.py")["status"] for _ in range(200)} == {"paused"}
