import asyncio
import contextlib
import http.client
import itertools
import time
from pathlib import Path

import pytest

from chidori_server import Client, ServerError
from support.model_server import Reply
from support.project import wait_until
from support.server import Server, until
from support.web_server import WebServer

CHATTY = """
@chidori.agent
async def main(lines: int):
    await chidori.signal("go")
    for n in range(lines):
        await chidori.log(str(n), text=f"{n:08}" * 25_000)
"""


def names(frames):
    return [name for name, _ in itertools.groupby(frame.event for frame in frames)]


def test_a_reply_streams_and_is_taken_back_when_it_is_retried(shared, model):
    model.script(Reply("Goodbye cruel", fault="drop", pause=0.01), "Hello there")
    body = {"agent": "talk.py", "input": {}, "attempt_number": 2}

    with shared.stream("/sessions/stream", body) as stream:
        frames = list(stream)

    assert names(frames) == [
        *("prompt_start", "prompt_delta", "prompt_reset", "prompt_delta", "prompt_end"),
        *("call", "done"),
    ]
    kept = frames[len(until(frames, "prompt_reset")) :]
    assert "".join(frame.data.get("delta", "") for frame in kept) == "Hello there"
    assert frames[0].data["prompt_type"] == "greeting"
    assert frames[-1].data["output"] == "Hello there"
    assert {frame.data["attempt_number"] for frame in frames} == {2}


@pytest.mark.parametrize(
    ("body", "status", "field"),
    [
        ({"agent": "throw.py"}, "failed", "error"),
        ({"agent": "ask.py"}, "paused", "pending_prompt"),
        ({"agent": "pay.py", "input": {"order": "s"}, "policy_profile": "supervised"}, "awaiting_approval", "pending_approval"),
    ],
)  # fmt: skip
def test_a_stream_ends_by_saying_how_the_session_stands(shared, body, status, field):
    with shared.stream("/sessions/stream", {"input": {}} | body) as stream:
        (done,) = stream

    assert (done.event, done.data["status"], bool(done.data[field])) == ("done", status, True)
    with shared.stream(f"/sessions/{done.data['id']}/stream") as stream:
        assert list(stream) == [done]


def test_a_refusal_comes_as_json_before_any_stream(shared):
    taken = shared.create("echo.py")["id"]

    assert shared.post("/sessions/stream", {"input": {}, "policy_profile": "x"}).status == 400
    assert shared.post("/sessions/stream", {"input": {}, "session_id": taken}).status == 409
    assert shared.get(f"/sessions/{taken}/stream", headers={"Last-Event-ID": "x"}).status == 400


def test_a_stream_outlives_its_connection_and_resumes_with_no_gap_or_repeat(single):
    body = {"agent": "listen.py", "input": {"names": ["a", "b", "c"]}}
    with single.stream("/sessions/stream", body) as stream:
        (first,) = until(stream, "paused")
    path = f"/sessions/{first.data['id']}"

    receipt = single.post(f"{path}/signal", {"name": "a"})
    assert (receipt.status, receipt.json["status"]) == (202, "delivered_live")

    with (
        single.stream(f"{path}/stream", headers={"Last-Event-ID": first.id}) as resumed,
        single.stream(f"{path}/stream") as whole,
    ):
        rest = until(resumed, "paused")
        single.post(f"{path}/signal", {"name": "b"})
        rest += until(resumed, "paused")
        single.post(f"{path}/cancel")
        rest += resumed
        assert list(whole) == [first, *rest]
    assert names(rest)[:4] == ["call", "paused", "call", "paused"]
    assert (rest[1].data["pending_signal_name"], rest[-1].data["status"]) == ("b", "cancelled")


def test_a_session_that_is_not_live_gives_its_calls_and_its_pause(shared):
    path = f"/sessions/{shared.create('listen.py', {'names': ['a', 'b']})['id']}"
    shared.post(f"{path}/signal", {"name": "a"})

    with shared.stream(f"{path}/stream") as stream:
        call, done = stream

    assert (call.data["seq"], done.event, done.data["pending_signal_names"]) == (1, "done", ["b"])


def test_a_running_session_can_be_joined_late(shared):
    body = {"agent": "held.py", "input": {"until": "s1"}}
    session = shared.post("/sessions", body, headers={"Prefer": "respond-async"}).json

    with shared.stream(f"/sessions/{session['id']}/stream") as stream:
        frames = until(stream, "call")
        shared.project.write("s1", "")
        frames += stream

    assert [frame.data.get("function") for frame in frames] == ["log", "tool", None]


def test_a_posted_log_is_streamed_too(shared):
    saved = shared.get(f"/sessions/{shared.create('echo.py')['id']}/checkpoint").json

    with shared.stream("/sessions/stream", saved) as stream:
        assert [frame.event for frame in stream] == ["call", "done"]


def test_a_stalled_reader_holds_nobody_up_and_misses_no_call(shared):
    shared.project.agent(CHATTY, "chatty.py")

    with shared.stream(
        "/sessions/stream", {"agent": "chatty.py", "input": {"lines": 100}}
    ) as stream:
        session = next(stream).data["id"]
        shared.post(f"/sessions/{session}/signal", {"name": "go"})
        shared.wait_for(session, "completed")
        frames = list(stream)

    assert [frame.data["seq"] for frame in frames if frame.event == "call"] == [*range(1, 102)]
    assert "reset" in names(frames)
    assert frames[-1].event == "done"


def test_an_idle_stream_rereads_its_journal_only_once_another_process_has_added_to_it(agents):
    def bytes_read():
        return int(Path(f"/proc/{server.process.pid}/io").read_text().split()[1])

    size = 1_000_000
    body = {"agent": "listen.py", "input": {"names": ["go"], "timeout": 1e6}}
    with (
        Server(agents, "--trusted", env={"CHIDORI_WARM_SECONDS": "0"}) as server,
        server.stream("/sessions/stream", body) as stream,
    ):
        session = until(stream, "paused")[-1].data["id"]
        server.post(f"/sessions/{session}/signal", {"name": "unread", "payload": "x" * size})
        before = bytes_read()
        time.sleep(6.5)  # Three looks. One that finds news reads the journal twice.
        assert bytes_read() - before < 5 * size

        agents.cli("cancel", session)

        assert until(stream, "done")[-1].data["status"] == "cancelled"


def test_abandoned_streams_of_sleeping_sessions_leave_the_server_idle(agents):
    def wakings():
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        return int(status.partition("\nvoluntary_ctxt_switches:")[2].split()[0])

    count, body = 20, {"agent": "sleep.py", "input": {"seconds": [86400]}}
    env = {"CHIDORI_WARM_SECONDS": "0", "CHIDORI_KEEP_ALIVE_MS": "50"}
    with Server(agents, "--trusted", env=env) as server:
        for _ in range(count):
            with server.stream("/sessions/stream", body):
                time.sleep(0.01)  # So that no two would be looked at in one waking.

        def is_idle():
            before = wakings()
            time.sleep(1)
            return wakings() - before < count / 2

        wait_until(is_idle, 20)


def test_a_stream_stays_open_through_a_long_sleep_and_reports_no_signal_wait(shared):
    body = {"agent": "sleep.py", "input": {"seconds": [86400]}, "session_id": "napping"}
    with shared.stream("/sessions/stream", body) as stream:
        shared.wait_for("napping", "paused")
        shared.post("/sessions/napping/cancel")

        assert [(each.event, each.data["status"]) for each in stream] == [("done", "cancelled")]


def test_a_quiet_stream_is_kept_alive(shared):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", shared.port, 60)) as connection:
        body = '{"agent": "listen.py", "input": {"names": ["never"]}}'
        connection.request("POST", "/sessions/stream", body, {"Content-Type": "application/json"})

        assert any(line.startswith(b":") for line in connection.getresponse())


async def test_the_client_drives_a_session(shared):
    async with Client(shared.url) as client:
        id = (await client.create({}, agent="ask.py"))["id"]
        assert id in [question["session_id"] for question in await client.inbox()]
        assert id in [each["id"] for each in await client.sessions("paused")]
        await client.resume(id, "a")
        assert len((await client.checkpoint(id))["call_log"]) == 1
        copy = await client.replay(id)
        assert copy["pending_prompt"] == "Second?"
        await client.cancel(copy["id"], reason="enough")
        assert (await client.get(copy["id"]))["error"] == "enough"

        gated = await client.create({"order": "k"}, agent="pay.py", policy_profile="supervised")
        assert (await client.approve(gated["id"]))["output"] == "paid k"
        with pytest.raises(ServerError, match="Session not found") as refusal:
            await client.get("nobody")
        assert refusal.value.status == 404


async def test_the_client_streams_events_of_any_length(shared):
    long = "x" * 1_000_000
    async with Client(shared.url) as client:
        async for event in client.stream({"names": ["go"]}, agent="listen.py"):
            if event.type == "paused":
                await client.signal(event.data["id"], "go", long, sender="me")

        assert event.data["output"] == [[long, "me"]]
        assert [each.type async for each in client.events(event.data["id"])] == ["call", "done"]


async def test_the_client_can_signal_while_it_holds_a_hundred_streams_open(single):
    async with Client(single.url) as client, asyncio.timeout(60):
        streams = [client.stream({"names": ["go"]}, agent="listen.py") for _ in range(100)]
        paused = [await anext(stream) for stream in streams]

        for event, stream in zip(paused, streams, strict=True):
            await client.signal(event.data["id"], "go")
            assert [each.type async for each in stream] == ["call", "done"]


async def test_the_client_comes_back_to_a_broken_stream_where_it_left_off():
    def respond(handler):
        if handler.headers["Last-Event-ID"] == "4":
            handler.reply("event: done\ndata: {}\n\n")
        else:
            handler.reply(': hello\n\nid: 4\nevent: call\ndata: {"seq": 1}\n\nid: 6\nevent: ca')

    with WebServer() as server:
        server.route("/sessions/s/stream", respond)
        async with Client(server.url) as client:
            assert [event.type async for event in client.events("s")] == ["call", "done"]
