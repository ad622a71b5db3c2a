import socket
from urllib.parse import quote

import pytest

from support.server import Server

KEYS = ("first-key-0123456789", "second-key-0123456789")
PAGE = "https://app.example"


def test_a_server_with_keys_admits_only_them_and_keeps_them_out_of_the_store(agents):
    env = {
        "CHIDORI_API_KEY": ", ".join(KEYS),
        "CHIDORI_CORS_ORIGINS": PAGE,
        "CHIDORI_MAX_BODY_BYTES": "1000",
    }
    with Server(agents, "agent.py", "--strict-routes", "-v", env=env) as server:
        assert server.get("/health").json == {"status": "ok"}
        for path in ("/sessions", "/events", "/favicon.ico", "/health/"):
            for headers in (
                {},
                {"Authorization": "Bearer x"},
                {"Authorization": f"Basic {KEYS[0]}"},
            ):
                reply = server.get(path, headers=headers)
                assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, "Bearer")
                assert reply.json == {"error": "missing or invalid bearer token"}

        asking = {"Origin": PAGE, "Access-Control-Request-Method": "POST"}
        preflight = server.request("OPTIONS", "/sessions", headers=asking)
        assert (preflight.status, preflight.headers["Access-Control-Allow-Origin"]) == (200, PAGE)
        assert preflight.headers["Access-Control-Allow-Methods"] == "*"
        stranger = server.get("/health", headers={"Origin": "https://other.example"})
        assert "Access-Control-Allow-Origin" not in stranger.headers

        for key in KEYS:
            server.headers = {"Authorization": f"Bearer {key}", "Host": "agents.example"}
            event = server.get(f"/events?k={key}", headers={"X-Copy": f"also {key}"}).json
            assert event["headers"]["x-copy"] == event["query"]["k"] == "[redacted by chidori]"
            assert key.encode() not in agents.stored_bytes()
            assert key not in server.log
        assert server.get("/elsewhere").status == 404
        assert server.post("/events", body="x" * 1001).status == 413
        assert len(server.get("/sessions").json["sessions"]) == 2
        assert "GET /events 200" in server.log


def test_a_key_anywhere_in_a_request_is_not_kept_and_can_be_withdrawn(agents):
    keys = ("old+key/0123456789", "new+key/0123456789")
    env, headers = {"CHIDORI_API_KEY": ",".join(keys)}, {"Authorization": f"Bearer {keys[1]}"}
    with Server(agents, "agent.py", "-v", env=env, headers=headers) as server:
        for key in keys:
            escaped = quote(key, safe="")
            assert server.post(f"/a/{key}/{escaped}?k={key}&{key}", {key: key}).status == 200
            assert server.post("/a", body=f"token={escaped}").status == 200
            server.create("echo.py", {"value": key})
        paused = server.post("/a", {"ask": "Sure?", "note": " ".join(keys)}).json
        assert server.stop() == 0
        assert b"0123456789" not in agents.stored_bytes()
        assert "0123456789" not in server.log

        server.env = {"CHIDORI_API_KEY": keys[1]}
        resumed = server.start().post(f"/sessions/{paused['id']}/resume", {"response": "yes"})
        assert resumed.json["output"] == "yes"
        withdrawn, kept = resumed.json["input"]["event"]["body"]["note"].split()
        assert (withdrawn[:10], kept) == ("__redacted", keys[1])


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "rebound.example"}, 403),
        ({"Host": "127.0.0.1.rebound.example:80"}, 403),
        ({"Origin": PAGE}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Host": "[::1]:8080"}, 200),
    ],
)
def test_with_no_key_a_web_page_cannot_reach_the_server(shared, headers, status):
    reply = shared.get("/agents", headers=headers)

    assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (status, None)


def test_agents_are_untrusted_by_default_and_a_request_cannot_loosen_that(agents):
    env = {"CHIDORI_ALLOW_UNAUTHENTICATED": "1", "CHIDORI_CORS_ORIGINS": "*"}
    with Server(agents, env=env, headers={"Host": "agents.example", "Origin": PAGE}) as server:
        for profile in (None, "supervised"):
            session = server.create("pay.py", {"order": "1"}, policy_profile=profile)
            assert "denied" in session["output"]
            assert session["denials"] == [session["output"]]
        assert agents.tally() == []

        assert server.post("/sessions", {"input": {}}).status == 400
        reply = server.get("/events")
        assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (404, "*")


def test_a_server_that_cannot_start_safely_says_why(agents):
    agents.write("broken.py", "def (")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        # Were a check missing, the port being taken would still keep the server from listening.
        port = ("--port", taken.getsockname()[1])

        assert "CHIDORI_API_KEY" in agents.cli("serve", "--host", "0.0.0.0", *port, code=1).stderr
        assert "broken.py" in agents.cli("serve", "broken.py", *port, code=1).stderr
        assert "--port" in agents.cli("serve", *port, code=1).stderr
