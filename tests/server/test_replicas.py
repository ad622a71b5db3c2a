"""What takes two servers to show. The other tests here run on replicas too."""

from concurrent.futures import ThreadPoolExecutor

from support.model_server import Reply
from support.project import wait_until
from support.server import until

RELAYED = """
@chidori.agent
async def main(size: int):
    await chidori.signal("first")
    await chidori.log("large", text="x" * size)
    await chidori.signal("second")
    return await chidori.prompt("Hello", model="local-model")
"""
DEEP = """
@chidori.effect
def nest(value=None):
    for _ in range(100):
        value = [value]
    return value

@chidori.agent
async def main():
    await chidori.signal("first")
    await chidori.signal("second")
    return await nest()
"""


def test_a_stream_moves_to_another_replica_with_no_gap_or_repeat_and_stays_live(replicas, model):
    driving, other = replicas.servers
    replicas.project.agent(RELAYED, "relayed.py")
    model.script(Reply(text := " ".join(map(str, range(100))), pause=0.02))
    body = {"agent": "relayed.py", "input": {"size": 200_000}}
    with driving.stream("/sessions/stream", body) as stream:
        (paused,) = until(stream, "paused")
    path = f"/sessions/{paused.data['id']}"
    driving.post(f"{path}/signal", {"name": "first"})

    with other.stream(f"{path}/stream", headers={"Last-Event-ID": paused.id}) as stream:
        frames = until(stream, "paused")
        driving.post(f"{path}/signal", {"name": "second"})
        frames += stream

    assert [frame.data["seq"] for frame in frames if frame.event == "call"] == [1, 2, 3, 4]
    # The reply may have begun before the replica that drives it heard of this reader.
    assert (written := "".join(frame.data.get("delta", "") for frame in frames))
    assert text.endswith(written)
    assert frames[-1].data["output"] == text


def test_a_reader_on_another_replica_does_not_disturb_a_run_with_deep_values(replicas):
    driving, other = replicas.servers
    replicas.project.agent(DEEP, "deep.py")
    with driving.stream("/sessions/stream", {"agent": "deep.py", "input": {}}) as stream:
        (paused,) = until(stream, "paused")
    path = f"/sessions/{paused.data['id']}"

    with other.stream(f"{path}/stream", headers={"Last-Event-ID": paused.id}) as stream:
        until(stream, "paused")
        driving.post(f"{path}/signal", {"name": "first"})
        frames = until(stream, "paused")
        driving.post(f"{path}/signal", {"name": "second"})
        frames += stream

    assert [frame.data["seq"] for frame in frames if frame.event == "call"] == [1, 2, 3]
    assert frames[-1].data["output"] == frames[-2].data["result"]


def test_live_means_streamed_by_the_replica_that_is_asked_or_executing_on_any(replicas):
    streaming, other = replicas.servers
    order = {"agent": "listen.py", "input": {"names": ["go"]}}
    for asked, status, active in [(streaming, "delivered_live", True), (other, "queued", False)]:
        with streaming.stream("/sessions/stream", order) as stream:
            path = f"/sessions/{until(stream, 'paused')[-1].data['id']}"
            assert asked.post(f"{path}/signal", {"name": "unheard"}).json["status"] == status
            assert asked.post(f"{path}/cancel").json["active"] is active
            assert list(stream)[-1].data["status"] == "cancelled"

    order = {"agent": "held.py", "input": {"until": "never"}}
    session = streaming.post("/sessions", order, headers={"Prefer": "respond-async"}).json
    wait_until(lambda: "holding for never" in replicas.project.tally())
    assert other.post(f"/sessions/{session['id']}/cancel").json["active"] is True
    replicas.project.write("never", "")


def test_a_name_that_postgresql_cannot_hold_is_just_unknown(replicas):
    assert replicas.get("/agents/detached/a%00b").status == 404
    assert replicas.post("/agents/detached/a%00b/send", {"name": "hello"}).status == 404


def test_one_idempotency_key_sent_to_both_at_once_starts_one_run(replicas):
    def order(number):
        body = {"agent": "pay.py", "input": {"order": f"raced {number // 2}"}}
        headers = {"Idempotency-Key": f"raced {number // 2}"}
        return replicas.servers[number % 2].post("/sessions", body, headers=headers)

    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(order, range(24)))

    assert [reply.json["output"] for reply in replies] == [
        f"paid raced {n // 2}" for n in range(24)
    ]
    paid = [order for order in replicas.project.tally() if order.startswith("raced")]
    assert sorted(paid) == sorted(f"raced {n}" for n in range(12))


def test_a_signal_from_the_command_line_for_a_held_run_reaches_it(replicas):
    session = replicas.create("listen.py", {"names": ["a"]})["id"]

    replicas.project.cli("signal", session, "a")

    wait_until(lambda: replicas.get(f"/sessions/{session}").json["status"] == "completed")
