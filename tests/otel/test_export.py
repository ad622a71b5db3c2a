"""The OTEL_* variables, and collectors that do not answer."""

import subprocess
import sys

import pytest

import chidori
from support.project import eventually

both_protocols = pytest.mark.parametrize("collector", ["grpc", "http/protobuf"], indirect=True)


@pytest.fixture(autouse=True)
def agent(project):
    project.agent("""
        @chidori.agent
        async def main(marks: int = 1):
            for _ in range(marks):
                await chidori.mark()
            return "done"
    """)


@both_protocols
async def test_the_standard_variables_set_headers_and_the_resource(project, collector):
    project.env |= {
        "OTEL_EXPORTER_OTLP_HEADERS": "Authorization=Bearer%20abc, x-team=a=b",
        "OTEL_EXPORTER_OTLP_COMPRESSION": "gzip",
        "OTEL_RESOURCE_ATTRIBUTES": "service.name=overruled,team=billing",
        "OTEL_SERVICE_NAME": "support-desk",
    }

    await project.run()

    resource = collector.one("agent.run agent").resource
    assert (resource["service.name"], resource["team"]) == ("support-desk", "billing")
    assert (collector.headers["authorization"], collector.headers["x-team"]) == (
        "Bearer abc",
        "a=b",
    )
    if collector.protocol != "grpc":
        assert (collector.paths, collector.headers["content-encoding"]) == ({"/v1/traces"}, "gzip")


@pytest.mark.parametrize("collector", ["http/protobuf"], indirect=True)
async def test_an_endpoint_for_traces_is_used_as_it_is(project, collector):
    base = project.env.pop("OTEL_EXPORTER_OTLP_ENDPOINT")
    project.env["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = f"{base}/ingest"

    await project.run()

    assert collector.paths == {"/ingest"}


@pytest.mark.parametrize(
    ("name", "value"), [("OTEL_SDK_DISABLED", "true"), ("OTEL_TRACES_EXPORTER", "none")]
)
async def test_tracing_can_be_switched_off(project, collector, name, value):
    project.env[name] = value

    assert (await project.run()).output == "done"
    assert collector.spans == []


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "hunter2"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "Authorization: Basic hunter2=="),
        ("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer hunter2%0Amore"),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", "missing.pem"),
        ("OTEL_TRACES_SAMPLER", "sometimes"),
    ],
)
async def test_an_unusable_setting_is_refused_by_name(project, collector, name, value):
    project.env[name] = value

    with pytest.raises(chidori.ConfigError, match=name) as refusal:
        await project.run()

    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("address", ["http://me:hunter2@127.0.0.1:{port}", "127.0.0.1:{wrapped}"])
async def test_an_address_that_grpc_would_misread_is_refused(project, collector, address):
    name = "OTEL_EXPORTER_OTLP_ENDPOINT"
    port = int(project.env[name].rpartition(":")[2])
    project.env[name] = address.format(port=port, wrapped=port + 2**16)
    project.env["OTEL_EXPORTER_OTLP_PROTOCOL"] = "grpc"

    with pytest.raises(chidori.ConfigError, match=name) as refusal:
        await project.run()

    assert "hunter2" not in str(refusal.value)


def test_without_an_endpoint_nothing_is_imported_or_observed(project):
    code = """
import asyncio, sys, chidori
async def main():
    async with chidori.open() as engine:
        await (await engine.start("agent.py")).result()
        print(engine.services.plugins.hook.chidori_observe.get_hookimpls())
asyncio.run(main())
print([name for name in sys.modules if name.startswith(("opentelemetry", "grpc", "chidori_otel."))])
"""

    printed = subprocess.check_output(
        [sys.executable, "-c", code], cwd=project.dir, env=project.env
    )

    assert printed.split() == [b"[]", b"[]"]


async def test_a_burst_of_calls_loses_no_span(project, collector):
    await project.run({"marks": 3000})

    assert len(collector.named("host.mark")) == 3000


@both_protocols
def test_a_command_exits_while_the_collector_hangs(project, collector):
    collector.answering.clear()

    done = project.cli("run", "agent.py", env={"OTEL_EXPORTER_OTLP_TIMEOUT": "3600000"})

    assert done.stdout.strip() == '"done"'
    assert "2 of 2 spans did not reach" in done.stderr


async def test_runs_go_on_while_the_collector_hangs_and_the_queue_stays_bounded(
    project, collector, caplog
):
    collector.answering.clear()
    project.env |= {
        "OTEL_EXPORTER_OTLP_TIMEOUT": "3600000",
        "OTEL_BSP_MAX_QUEUE_SIZE": "10",
        "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "1",
    }

    async with project.open() as engine:
        await (await engine.start("agent.py", {"marks": 0})).result()
        await eventually(collector.asked.is_set)
        assert await (await engine.start("agent.py", {"marks": 49})).result() == "done"
        collector.answering.set()

    assert len(collector.spans) == 11
    assert "40 of 51 spans did not reach" in caplog.text
