import datetime
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

ASYNC = {"Prefer": "respond-async"}
JSON = {"Content-Type": "application/json"}


def act(server, session, action, body=None, **options):
    return server.post(f"/sessions/{session['id']}/{action}", body or {}, **options)


def test_a_created_session_reads_back_the_same(shared):
    input = {"value": {"big": 2**70, "$bytes": "é"}}

    session = shared.create("echo.py", input)

    assert (session["status"], session["call_count"]) == ("completed", 1)
    assert (session["input"], session["output"]) == (input, input["value"])
    assert shared.get(f"/sessions/{session['id']}").json == session
    assert shared.project.json("export", session["run_id"])["status"] == "completed"


def test_a_run_that_throws_is_still_created(shared):
    session = shared.create("throw.py")

    assert (session["status"], session["output"]) == ("failed", None)
    assert "no good" in session["error"]
    assert act(shared, session, "replay").status == 500


def test_a_request_waits_through_a_short_sleep_and_not_through_a_long_one(shared):
    session = shared.create("sleep.py", {"seconds": [0.2, 86400]})
    assert (session["pending_signal_name"], session["wake_at"]) == ("go", None)

    asleep = act(shared, session, "signal", {"name": "go"}).json

    assert (asleep["status"], asleep["pending_signal_name"]) == ("paused", None)
    wake = datetime.datetime.fromisoformat(asleep["wake_at"]).timestamp()
    assert wake == pytest.approx(time.time() + 86400, abs=600)
    assert shared.get(f"/sessions/{session['id']}").json == asleep
    assert act(shared, session, "cancel").json["status"] == "cancelled"
    assert shared.create("sleep.py", {"seconds": [61]})["status"] == "paused"


def test_input_that_does_not_fit_is_refused_and_its_session_kept(shared):
    reply = shared.post("/sessions", {"agent": "pay.py", "input": {}})

    assert reply.status == 400
    assert "order" in reply.json["error"]
    assert shared.get(f"/sessions/{reply.json['session']['id']}").json["status"] == "failed"


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ("{", 400, "not valid JSON"),
        ("[]", 422, "object"),
        ("{}", 422, "`input`"),
        ('{"input": ' + "[" * 110 + "]" * 110 + "}", 400, "nested"),
        ('{"input": 1, "other": ' + "[" * 200 + "]" * 200 + "}", 400, "nested"),
        ({"agent": 7}, 422, "`agent`"),
        ({"agent": "../echo.py"}, 400, "bare name"),
        ({"agent": "notes.txt"}, 400, "bare name"),
        ({"agent": "absent.py"}, 404, "no agent"),
        ({"agent": "helper.py"}, 404, "chidori check helper.py"),
        ({"policyProfile": "trusted"}, 400, "supervised"),
        ({"sessionId": "../up"}, 400, "session_id"),
        ({"sessionId": ".7"}, 400, "begin with"),
        ({"sessionId": "last"}, 400, "latest run"),
        ({"sessionId": "x" * 129}, 400, "up to 128"),
        ({"attempt_number": True}, 422, "integer"),
        ({"replay_from": [{"seq": 1}]}, 400, "malformed"),
        ('{"call_log": []}', 400, "no `input`"),
        ('{"call_log": [], "input": {"$int": "x"}}', 400, "malformed"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_told_what_is_wrong(shared, body, status, words):
    text = body if isinstance(body, str) else json.dumps({"input": {}, **body})

    reply = shared.post("/sessions", body=text, headers=JSON)

    assert (reply.status, words in reply.json["error"]) == (status, True), reply.body
    assert not (shared.project.dir / "executed.txt").exists()


def test_wrong_types_methods_and_ids_get_their_own_statuses(shared):
    known = shared.create("echo.py")["id"]

    assert shared.post("/sessions", body='{"input": {}}').status == 415
    assert shared.request("DELETE", f"/sessions/{known}").status == 405
    for unknown in ("nobody", "last", known[:8], "%20"):
        for rest in ("", "/checkpoint", "/snapshot", "/holdings", "/stream"):
            reply = shared.get(f"/sessions/{unknown}{rest}")
            assert (reply.status, reply.json) == (404, {"error": "Session not found"})
        for action in ("resume", "approve", "signal", "cancel", "replay"):
            assert act(shared, {"id": unknown}, action, {"response": "", "name": "n"}).status == 404


def test_a_chosen_id_is_used_once_and_a_blank_one_is_generated(shared):
    assert shared.create("echo.py", session_id="order-7")["id"] == "order-7"
    assert shared.post("/sessions", {"input": {}, "sessionId": "order-7"}).status == 409
    assert len(shared.create("echo.py", session_id=" ")["id"]) == 36


def test_a_paused_session_goes_on_with_each_answer(shared):
    session = shared.create("ask.py")
    assert (session["status"], session["pending_seq"], session["call_count"]) == ("paused", 1, 0)
    assert (session["pending_prompt"], session["pending_details"]) == ("First?", "Think hard.")
    assert act(shared, session, "approve").status == 409

    second = act(shared, session, "resume", {"response": "a"}).json
    assert second["questions"][0]["choices"] == ["yes", "no"]
    assert act(shared, session, "resume", {"response": "maybe"}).status == 422

    assert act(shared, session, "resume", {"response": "no"}).json["output"] == ["a", "no"]
    assert act(shared, session, "resume", {"response": "no"}).status == 409


@pytest.mark.parametrize("named", [True, False])
def test_of_two_simultaneous_answers_exactly_one_wins(shared, named):
    for _ in range(10):
        session = shared.create("ask.py")
        question = session["questions"][0]["id"] if named else None
        bodies = [{"response": word, "question": question} for word in ("yes", "no")]

        with ThreadPoolExecutor() as pool:
            sent = [pool.submit(act, shared, session, "resume", body) for body in bodies]
        statuses = [each.result().status for each in sent]

        assert sorted(statuses) == [200, 409]
        output = act(shared, session, "resume", {"response": "no"}).json["output"]
        assert output[0] == bodies[statuses.index(200)]["response"]


def test_the_inbox_lists_open_questions_and_an_answer_must_name_one_of_several(shared):
    session = shared.create("both.py")

    def inbox():
        questions = shared.get("/inbox").json["questions"]
        return {q["prompt"]: q["id"] for q in questions if q["session_id"] == session["id"]}

    assert act(shared, session, "resume", {"response": "?"}).status == 409
    act(shared, session, "resume", {"response": "r", "question": inbox()["Right?"]})
    assert list(inbox()) == ["Left?"]
    assert act(shared, session, "resume", {"response": "l"}).json["output"] == ["l", "r"]
    assert inbox() == {}


def test_a_supervised_call_waits_for_a_decision(shared):
    def decide(order, **decision):
        session = shared.create("pay.py", {"order": order}, policy_profile="supervised")
        assert (session["status"], session["policy_profile"]) == ("awaitingapproval", "supervised")
        assert session["pending_approval"]["args"] == {"order": order}
        assert act(shared, session, "resume", {"response": "allow"}).status == 409
        return act(shared, session, "approve", decision)

    assert decide("d1").json["output"] == "paid d1"
    assert decide("d2", args={"order": "d3"}).json["output"] == "paid d3"
    assert "not today" in decide("d4", decision="refuse", reason="not today").json["output"]
    assert decide("d5", decision="deny").json["error"] == "policy: `tool:pay` denied by operator"
    assert decide("d6", decision="perhaps").status == 422
    assert [order for order in shared.project.tally() if order[0] == "d"] == ["d1", "d3"]


def test_a_signal_wakes_its_session_or_is_queued_for_it(shared):
    session = shared.create("listen.py", {"names": ["go", "later", "later"]}, attempt_number=1)
    assert (session["pending_signal_name"], session["pending_seq"]) == ("go", 1)
    assert act(shared, session, "signal", {"name": " "}).status == 400
    assert act(shared, session, "resume", {"response": "go"}).status == 409

    def send(payload):
        body, key = {"name": "later", "payload": payload}, {"Idempotency-Key": f"k{payload}"}
        reply = act(shared, session, "signal", body, headers=key)
        return reply.status, reply.json["status"], reply.json["delivery_seq"]

    receipts = [send(1), send(1), send(2)]
    assert receipts == [(202, "queued", 1), (202, "duplicate", 1), (202, "queued", 2)]
    held = shared.get(f"/sessions/{session['id']}/holdings").json
    assert held["signal_inbox"] == {"queued": 2, "names": ["later"]}
    assert held["session"]["pending_signal_names"] == ["go"]

    woken = act(shared, session, "signal", {"name": "go", "from": "ada"})
    assert (woken.status, woken.json["input"]) == (200, session["input"])
    assert woken.json["output"] == [[None, "ada"], [1, None], [2, None]]
    assert act(shared, session, "signal", {"name": "go"}).status == 409


def test_a_saved_checkpoint_replays_in_every_form_without_repeating_an_effect(shared):
    session = shared.create("pay.py", {"order": "c1"})
    saved = shared.get(f"/sessions/{session['id']}/checkpoint").json
    log = saved["call_log"]
    manifest = shared.get(f"/sessions/{session['id']}/snapshot").json["snapshot_manifest"]
    assert manifest["entry"]["path"] == "pay.py"

    replies = [
        shared.post("/sessions", body)
        for body in (
            saved,
            {"agent": "pay.py", "input": {"order": "c1"}, "replay_from": log},
            {
                "agent": "pay.py",
                "session_id": session["id"],
                "input": saved["input"],
                "call_log": log,
            },
            {"agent": "pay.py", "id": session["id"], "call_log": log},
        )
    ] + [act(shared, session, "replay")]

    assert {(reply.status, reply.json["output"]) for reply in replies} == {(201, "paid c1")}
    assert len({session["id"], *(reply.json["id"] for reply in replies)}) == 6
    assert replies[-1].json["replayed_from"] == session["id"]
    assert shared.project.tally().count("c1") == 1
    assert shared.post("/sessions", saved | {"input": {"order": "c2"}}).status == 400


def test_a_posted_checkpoint_does_not_run_a_call_that_awaits_approval(shared):
    session = shared.create("pay.py", {"order": "c3"}, policy_profile="supervised")
    saved = shared.get(f"/sessions/{session['id']}/checkpoint").json

    copy = shared.post("/sessions", saved).json

    assert (copy["status"], copy["policy_profile"]) == ("awaitingapproval", "supervised")
    assert "c3" not in shared.project.tally()


def test_a_checkpoint_with_no_calls_repeats_its_run_and_a_bare_one_starts_now(shared):
    session = shared.create("draw.py")
    saved = shared.get(f"/sessions/{session['id']}/checkpoint").json

    copy = shared.post("/sessions", saved).json
    bare = shared.create("draw.py", call_log=[])

    assert copy["output"] == session["output"]
    assert bare["output"]["time"] >= session["output"]["time"]


def test_an_answer_to_a_session_that_waits_for_something_else_is_told_what(shared):
    listening, asking = shared.create("listen.py", {"names": ["go"]}), shared.create("ask.py")

    resumed = act(shared, listening, "resume", {"response": "yes"})
    approved = act(shared, asking, "approve")

    assert (resumed.status, "the signal 'go'" in resumed.json["error"]) == (409, True)
    assert (approved.status, "the input question q1" in approved.json["error"]) == (409, True)


def test_a_checkpoint_with_an_impossible_time_is_not_stored(shared):
    saved = shared.get(f"/sessions/{shared.create('echo.py')['id']}/checkpoint").json
    saved["call_log"][0]["replay"]["t"] = 1e300

    assert shared.post("/sessions", saved).status == 400
    assert shared.get("/sessions").status == 200


def test_a_replay_inherits_no_approval_and_stops_at_an_unanswered_pause(shared):
    session = shared.create("pay.py", {"order": "r1"}, policy_profile="supervised")

    copy = act(shared, session, "replay").json

    assert (copy["status"], copy["policy_profile"]) == ("awaitingapproval", "supervised")


def test_a_repeated_idempotency_key_starts_nothing_new(shared):
    def create(order, key, **fields):
        body = {"agent": "pay.py", "input": {"order": order}, **fields}
        return shared.post("/sessions", body, headers={"Idempotency-Key": key})

    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(create, ["i1"] * 4, ["same"] * 4))

    assert len({(reply.status, reply.json["id"], reply.json["output"]) for reply in replies}) == 1
    assert shared.project.tally().count("i1") == 1
    assert create("i2", "same").status == 422
    assert [create("i3", key, session_id="keyed").status for key in "aab"] == [201, 201, 409]


def test_a_session_can_be_created_without_waiting(shared):
    reply = shared.post("/sessions", {"agent": "held.py", "input": {"until": "a1"}}, headers=ASYNC)
    assert (reply.status, reply.json["status"]) == (202, "running")
    assert shared.get(reply.headers["Location"]).json["status"] == "running"

    shared.project.write("a1", "")

    assert shared.wait_for(reply.json["id"], "completed")["output"] == "released"


def test_cancel_ends_a_session_even_in_the_middle_of_a_call(shared):
    body = {"agent": "held.py", "input": {"until": "a2"}, "attemptNumber": 3}
    session = shared.post("/sessions", body, headers=ASYNC).json

    answer = shared.post(f"/sessions/{session['id']}/cancel").json

    assert answer == {
        "id": session["id"],
        "status": "cancelled",
        "active": True,
        "attempt_number": 3,
        "reason": "session cancelled",
    }
    assert shared.get(f"/sessions/{session['id']}").json["error"] == "session cancelled"
    assert act(shared, session, "cancel").json["active"] is False
    assert act(shared, shared.create("echo.py"), "cancel").status == 409
    shared.project.write("a2", "")


def test_cancel_can_run_the_compensations(shared):
    shared.project.agent(
        """
        @chidori.agent
        async def main():
            await chidori.compensation.register("refund", "pay.py", {"order": "undone"})
            await chidori.input("Go on?")
        """,
        "saga.py",
    )
    session = shared.create("saga.py")

    first, again = (act(shared, session, "cancel", {"compensate": True}).json for _ in range(2))

    assert (first["compensation"]["ran"], first["compensation"]["failed"]) == (True, 0)
    assert again["compensation"]["ran"] is False
    assert shared.project.tally().count("undone") == 1


def test_sessions_are_listed_newest_first_by_status_and_in_pages(shared):
    made = [shared.create("throw.py")["id"] for _ in range(3)]
    shared.create("echo.py")

    first = shared.get("/sessions?status=failed&limit=2").json
    second = shared.get(f"/sessions?status=failed&limit=1&after={first['next']}").json

    assert [each["id"] for each in first["sessions"] + second["sessions"]] == made[::-1]
    assert shared.get("/sessions").json["next"] is None
    for query in ("status=asleep", "limit=0", "limit=x", "after=nobody"):
        assert shared.get(f"/sessions?{query}").status == 400


def test_only_agent_files_are_listed(shared):
    listed = {each["name"]: each["default"] for each in shared.get("/agents").json["agents"]}

    assert list(listed) == sorted(listed)
    assert (listed["agent.py"], listed["echo.py"], "helper.py" in listed) == (True, False, False)


def test_a_detached_agent_can_be_seen_sent_to_and_stopped(shared):
    shared.project.agent(
        """
        @chidori.agent
        async def main(name: str):
            await chidori.agents.spawn("listen.py", {"names": ["mail", "mail"]}, name=name)
        """,
        "spawn.py",
    )
    for name in ("reader", "idler"):
        assert shared.create("spawn.py", {"name": name})["error"] is None

    def send(name, payload):
        body, key = {"name": "mail", "payload": payload}, {"Idempotency-Key": str(payload)}
        return shared.post(f"/agents/detached/{name}/send", body, headers=key)

    assert [send("reader", payload).json["delivered"] for payload in (1, 1, 2)] == [True] * 3
    shared.wait_for(shared.get("/agents/detached/reader").json["runId"], "completed")
    sender = {"kind": "external", "id": "http"}
    assert shared.get("/agents/detached/reader").json["output"] == [[1, sender], [2, sender]]
    assert shared.post("/agents/detached/idler/stop").json["status"] == "stopped"
    assert send("idler", 1).json == {"delivered": False}
    listed = shared.get("/agents/detached").json["agents"]
    assert {each["name"]: each["descriptor"]["status"] for each in listed} == {
        "reader": "completed",
        "idler": "stopped",
    }
    assert (send("nobody", 1).status, shared.get("/agents/detached/nobody").status) == (404, 404)


@pytest.mark.parametrize("id", ["_V1StGXR8", "-Z5jdHi6B"])
def test_a_nanoid_is_a_session_id_whatever_it_begins_with(shared, id):
    assert (
        shared.post("/sessions", {"agent": "echo.py", "input": {}, "session_id": id}).status == 201
    )
    assert shared.project.json("export", "--", id)["id"] == id
