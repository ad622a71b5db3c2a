"""What a client is told, and what the log says, when a request or the machine is at fault."""

import contextlib
import http.client
import json
import os
import resource
import socket

from support.project import wait_until
from support.server import Server, until


def test_a_malformed_request_gets_400_and_is_not_quoted_in_the_log(agents):
    faults = [
        b"Authorization: Bearer sesame\x01",
        b"Cookie: sesame" + b"x" * 9000,
        b"Content-Encoding: gzip",
    ]
    with Server(agents, "agent.py") as server:
        for fault in faults:
            with socket.create_connection(("127.0.0.1", server.port), 60) as connection:
                head = b"POST /sessions HTTP/1.1\r\nHost: localhost\r\nContent-Length: 5\r\n"
                connection.sendall(head + fault + b"\r\n\r\nplain")
                assert connection.recv(100).split()[1] == b"400"
        assert server.stop() == 0

    assert server.log.splitlines() == [f"Listening on {server.url}"]


def test_a_server_out_of_descriptors_says_so_and_recovers(agents):
    def create():
        body = json.dumps({"agent": "echo.py", "input": {}})
        connection.request("POST", "/sessions", body, {"Content-Type": "application/json"})
        response = connection.getresponse()
        return response.status, json.load(response)["error"]

    with Server(agents) as server:
        connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
        with contextlib.closing(connection):
            connection.request("GET", "/health")
            connection.getresponse().read()
            limits = resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)
            resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
            refused = create()
            resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, limits)

            assert refused == (503, "The server has too many files open. Try again.")
            assert create() == (201, None)
            assert "ulimit -n" in server.log


def test_a_write_that_fails_is_in_the_log_as_well_as_the_response(agents):
    with Server(agents) as server:
        session = server.create("ask.py")["id"]
        room = os.path.getsize(agents.journal(session)) + 1000
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (room, room))

        reply = server.post(f"/sessions/{session}/resume", {"response": "x" * 2 * room})

        assert (reply.status, "Could not write" in reply.json["error"]) == (500, True)
        assert reply.json["error"] in server.log


def test_a_stream_does_not_call_a_session_failed_that_only_cannot_be_written(agents):
    body = {"agent": "held.py", "input": {"until": "go"}, "session_id": "held"}
    with Server(agents, "--trusted") as server:
        with server.stream("/sessions/stream", body) as stream:
            until(stream, "call")
            wait_until(agents.tally)
            room = os.path.getsize(agents.journal("held"))
            resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (room, room))
            agents.write("go", "")
            assert "done" not in [frame.event for frame in stream]

        again = server.get("/sessions/held/stream")

        assert (again.status, b"Could not write" in again.body) == (500, True)
        server.kill()
        assert server.start().wait_for("held", "completed")["output"] == "released"
