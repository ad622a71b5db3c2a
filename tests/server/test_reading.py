"""Requests that arrive slowly, in part, or compressed."""

import contextlib
import gzip
import socket

from support.server import Server, until

HEAD = b"POST /events HTTP/1.1\r\nHost: localhost\r\n"


def test_a_stalled_request_loses_its_connection_but_a_stream_or_a_wait_does_not(agents):
    stalls = {
        b"": [],
        HEAD: [],
        b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n" + HEAD: [b"200"],
        HEAD + b"Content-Length: 9\r\n\r\nhalf": [b"408"],
        HEAD + b"Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n": [b"408"],
    }
    env = {"CHIDORI_READ_TIMEOUT_MS": "500"}
    with Server(agents, "agent.py", env=env) as server, contextlib.ExitStack() as stack:
        order = {"agent": "listen.py", "input": {"names": ["go"]}}
        stream = stack.enter_context(server.stream("/sessions/stream", order))
        (paused,) = until(stream, "paused")
        replies = []
        for sent in stalls:
            client = stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 15))
            client.sendall(sent)
            replies.append(stack.enter_context(client.makefile("rb")))

        assert server.post("/events", {"sleep": 1, "reply": "up"}).json == "up"
        assert [reply.read().split()[1:2] for reply in replies] == list(stalls.values())
        server.post(f"/sessions/{paused.data['id']}/signal", {"name": "go"})
        assert list(stream)[-1].data["status"] == "completed"
        assert len(server.get("/sessions").json["sessions"]) == 2
        assert server.log.splitlines() == [f"Listening on {server.url}"]


def test_a_compressed_body_is_taken_whole_and_within_the_limit_or_not_at_all(single):
    def post(body):
        return single.post("/events", body=body, headers={"Content-Encoding": "gzip"})

    text = " ".join(map(str, range(999)))
    whole = gzip.compress(text.encode())

    assert post(whole).json["body"] == text
    assert [post(whole[:end]).status for end in (len(whole) // 2, -1)] == [400, 400]
    assert post(gzip.compress(bytes(1 << 20)) * 33).status == 413
