import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.project import wait_until, without_landlock
from support.server import Server


def scrape(server, **options):
    families = text_string_to_metric_families(server.get("/metrics", **options).body.decode())
    return {
        (sample.name, *sorted(sample.labels.values())): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_count_requests_runs_calls_and_tokens(agents, model):
    model.script("Hello there")
    with Server(agents, "--trusted", env=model.env()) as server:
        server.create("throw.py")
        server.create("ask.py")
        talk = server.create("talk.py")["id"]
        used = server.get(f"/sessions/{talk}/checkpoint").json["call_log"][0]["token_usage"]
        server.get("/sessions/nobody")

        metrics = scrape(server)

    assert metrics["chidori_http_requests_total", "/sessions", "201"] == 3
    assert metrics["chidori_http_requests_total", "/sessions/{session}", "404"] == 1
    assert metrics["chidori_http_request_seconds_bucket", "+Inf", "/sessions"] == 3
    assert metrics["chidori_runs_ended_total", "failed"] == 1
    assert metrics["chidori_runs_ended_total", "completed"] == 1
    assert metrics["chidori_calls_total", "ok", "prompt"] == 1
    assert metrics["chidori_tokens_total", "local-model", "output"] == used["output_tokens"]
    assert (metrics["chidori_runs_active",], metrics["chidori_runs_in_memory",]) == (0, 1)


def test_a_cluster_also_reports_its_store(replicas):
    metrics = scrape(replicas)

    assert (metrics["chidori_store_up",], metrics["chidori_runs_due",]) == (1, 0)


def test_readiness_needs_no_key_and_metrics_do(agents):
    with Server(agents, env={"CHIDORI_API_KEY": "opens-the-door"}) as server:
        assert server.get("/ready").json == {"status": "ready"}
        assert server.get("/metrics").status == 401
        assert scrape(server, headers={"Authorization": "Bearer opens-the-door"})


@pytest.mark.skipif(sys.platform != "linux", reason="Landlock is Linux's")
def test_a_run_counts_as_set_aside_until_another_process_ends_it(agents):
    with Server(agents, preexec_fn=without_landlock) as server:
        refused = server.post("/sessions", {"agent": "echo.py", "input": {}, "session_id": "s"})
        assert "needs Landlock" in refused.json["error"]
        assert "needs Landlock" in server.get("/sessions/s").json["problem"]
        assert scrape(server)["chidori_runs_set_aside",] == 1

        agents.cli("cancel", "s")

        wait_until(lambda: scrape(server)["chidori_runs_set_aside",] == 0)
        assert "Traceback" not in server.log
