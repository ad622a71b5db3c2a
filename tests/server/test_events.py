import pytest


def test_an_unclaimed_path_is_a_journaled_run_without_credentials(shared):
    headers = {"X-Mixed-Case": "kept", "Authorization": "Basic c2VjcmV0", "Cookie": "a=crumb"}

    reply = shared.request("PUT", "/orders/7?tag=new", body="plain text", headers=headers)

    event = reply.json
    assert (event["method"], event["path"]) == ("PUT", "/orders/7")
    assert (event["query"], event["body"]) == ({"tag": "new"}, "plain text")
    assert event["headers"]["x-mixed-case"] == "kept"
    assert (
        event["headers"]["authorization"] == event["headers"]["cookie"] == "[redacted by chidori]"
    )
    assert shared.get(f"/sessions/{reply.headers['Chidori-Run-Id']}").json["output"] == event
    assert shared.get("/events").json["body"] == ""


@pytest.mark.parametrize(
    ("output", "status", "body"),
    [
        ({"status": 418, "body": "tea"}, 418, "tea"),
        ({"status": 42, "body": None}, 500, None),
        ({"status": 404}, 200, {"status": 404}),
        ({"status": True, "body": 1}, 200, {"status": True, "body": 1}),
        ([1], 200, [1]),
    ],
)
def test_an_output_with_a_status_and_a_body_shapes_the_response(shared, output, status, body):
    reply = shared.post("/events", {"reply": output})

    assert (reply.status, reply.json) == (status, body)


def test_an_agents_headers_cannot_inject_others_or_break_the_framing(shared):
    headers = {
        "X-Fine": "yes",
        "X-Number": 7,
        "X-Split": "a\r\nSet-Cookie: stolen=1",
        "Set-Cookie: stolen=1\r\nX": "b",
        "Content-Length": "1",
        "Chidori-Run-Id": "forged",
    }

    reply = shared.post("/events", {"reply": {"status": 201, "body": "whole", "headers": headers}})

    assert (reply.status, reply.json, reply.headers["X-Fine"]) == (201, "whole", "yes")
    assert [reply.headers[name] for name in ("X-Number", "X-Split", "Set-Cookie")] == [None] * 3
    assert "forged" not in reply.headers.get_all("Chidori-Run-Id")


def test_a_pause_gives_a_session_to_resume_and_a_throw_gives_500(shared):
    paused, thrown = shared.post("/a", {"ask": "Sure?"}), shared.post("/a", {"throw": "broken"})

    assert (paused.status, paused.json["pending_prompt"]) == (202, "Sure?")
    resumed = shared.post(f"/sessions/{paused.json['id']}/resume", {"response": "quite"})
    assert resumed.json["output"] == "quite"
    assert (thrown.status, "broken" in thrown.json["error"]) == (500, True)


def test_an_event_waits_through_a_short_sleep_and_gets_the_session_in_a_long_one(shared):
    short, long = (shared.post("/a", {"sleep": each, "reply": "up"}) for each in (0.2, 86400))

    assert (short.status, short.json) == (200, "up")
    assert (long.status, long.json["status"]) == (202, "paused")
    assert long.json["wake_at"] is not None
    assert shared.get(f"/sessions/{long.headers['Chidori-Run-Id']}").json == long.json


def test_a_repeated_key_gets_the_first_answer_on_that_path_alone(shared):
    key = {"Idempotency-Key": "delivery-1"}

    answers = [
        shared.post(path, {"reply": number}, headers=key).json
        for number, path in enumerate(["/a", "/a", "/b"])
    ]

    assert answers == [0, 0, 2]


@pytest.mark.parametrize(
    "path", ["/favicon.ico", "/robots.txt", "/apple-touch-icon-76.png", "/.well-known/x"]
)
def test_a_browsers_probe_starts_no_run(shared, path):
    reply = shared.get(path)

    assert (reply.status, reply.body, reply.headers["Chidori-Run-Id"]) == (404, b"", None)
