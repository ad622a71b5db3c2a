import asyncio
import http.client
import json
import socket
import subprocess
from urllib.parse import parse_qs, urlsplit

import pytest

from support.project import CHIDORI, wait_until


def ask(link, path, body=None, **headers):
    parts = urlsplit(link)
    token = parse_qs(parts.query)["token"][0]
    connection = http.client.HTTPConnection(parts.netloc, timeout=60)
    method = "GET" if body is None else "POST"
    connection.request(method, path, body, {"Authorization": f"Bearer {token}"} | headers)
    with connection.getresponse() as response:
        response.text = response.read().decode()
    connection.close()
    return response


def test_only_this_launchs_token_from_its_own_origin_is_let_in(debug):
    link, other = debug(), debug()
    others_token = parse_qs(urlsplit(other).query)["token"][0]

    assert urlsplit(link).hostname == "127.0.0.1"
    assert ask(link, "/api/runs", Origin=f"http://{urlsplit(link).netloc}").status == 200
    assert ask(link, "/api/runs", Authorization="").status == 401
    assert (
        ask(link, "/api/runs/x/answer", "{}", Authorization=f"Bearer {others_token}").status == 401
    )
    assert ask(link, "/api/runs", Origin=f"http://{urlsplit(other).netloc}").status == 403
    assert ask(link, "/", Host="rebound.example").status == 403
    assert ask(link, "/..%2Fapi.py").status == 404
    policy = ask(link, "/").headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy


def test_runs_in_postgresql_are_listed_shown_and_answered(project, debug, postgres):
    project.env |= postgres.env()
    project.agent("@chidori.agent\nasync def main():\n    return await chidori.input('Well?')\n")
    run_id = asyncio.run(project.run()).id
    link = debug()

    assert run_id in ask(link, "/api/runs").text
    assert "Well?" in ask(link, "/api/runs/last").text
    answer = json.dumps({"question": "q1", "text": "fine"})
    assert ask(link, f"/api/runs/{run_id}/answer", answer).status == 204

    wait_until(lambda: project.json("export", run_id)["output"] == "fine")


def test_a_secret_in_the_source_is_masked_where_the_calling_line_is_shown(project, debug):
    project.env["SHOP_API_KEY"] = secret = "sk-0123456789abcdefghijklmnop"
    project.agent(f"@chidori.agent\nasync def main():\n    await chidori.log('hi')  # {secret}\n")
    project.cli("run", "agent.py")

    call = ask(debug(), "/api/runs/last/calls/1").text

    assert "chidori.log('hi')" in call
    assert secret not in call


def test_a_forks_checkpoint_costs_only_what_the_fork_paid(project, debug):
    project.agent(
        "@chidori.agent\nasync def main():\n    await chidori.log('a')\n    await chidori.log('b')\n"
    )
    project.cli("run", "agent.py")
    project.cli("fork", "last", "2", "--result", "null")
    checkpoint = project.json("export", "last")
    checkpoint["call_log"][0] |= {"token_usage": {"input_tokens": 5}, "model": "m", "cost_usd": 2}
    link = debug()

    opened = json.loads(ask(link, "/api/checkpoints", json.dumps(checkpoint)).text)
    run = json.loads(ask(link, f"/api/runs/{opened['id']}").text)

    assert [(row["origin"], row.get("cost")) for row in run["rows"]] == [
        ("reused", 2),
        ("edited", None),
    ]
    assert run["cost"] == 0


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("missing.json", "`chidori export ID` makes a checkpoint"),
        ("broken.json", "broken.json is not valid JSON"),
        ("abc123", "There is no run 'abc123'"),
    ],
)
def test_a_target_that_cannot_be_opened_is_explained(project, target, words):
    project.write("broken.json", "{")

    assert words in project.cli("debug", target, "--no-open", code=1).stderr


def test_a_taken_port_and_an_absent_server_are_explained(project):
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        port = taken.getsockname()[1]

        no_port = project.cli("debug", "--no-open", "--port", port, code=1)
        no_server = project.cli("debug", "--no-open", f"http://127.0.0.1:{port}", code=1)

    assert "Leave out --port" in no_port.stderr
    assert "that `chidori serve` is running" in no_server.stderr


def test_chidori_debugger_is_the_same_command(project):
    alias = subprocess.check_output([f"{CHIDORI}-debugger", "--help"], env=project.env, text=True)

    assert alias == project.cli("debug", "--help").stdout
