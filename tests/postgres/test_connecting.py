"""Reaching a database: its schema, TLS, roles, and what is said when that fails."""

import asyncio
import contextlib
import shutil
import socket
import subprocess

import pytest

from support.cluster import replicas
from support.postgres import PASSWORD, Postgres
from support.project import wait_until


@pytest.fixture(autouse=True)
def agent(project):
    project.agent("@chidori.agent\nasync def main():\n    return await chidori.memory.get('key')")


def run(project, url=None, code=0):
    env = {"CHIDORI_RUN_STORE": url} if url else {}
    return project.cli("run", "agent.py", "--trusted", env=env, code=code)


def refusal(project, url=None, secret=PASSWORD):
    done = run(project, url, code=1)
    assert "Traceback" not in done.stderr and secret not in done.stdout + done.stderr
    return done.stderr


async def test_processes_that_start_together_on_an_empty_database_all_work(project, postgres):
    project.env |= postgres.env()

    async with contextlib.AsyncExitStack() as cleanup:
        engines = await asyncio.gather(
            *(cleanup.enter_async_context(project.open()) for _ in range(8))
        )
        run = await engines[0].start("agent.py")
        await run.result()

        assert (await engines[-1].recording(run.id)).view.status == "completed"


@pytest.mark.parametrize(("readable_from", "works"), [(1, True), (999, False)])
def test_a_newer_schema_is_used_only_if_it_says_that_it_can_be(
    project, postgres, readable_from, works
):
    project.env |= postgres.env()
    run(project)
    schema = project.env["CHIDORI_POSTGRES_SCHEMA"]
    postgres.query(f"INSERT INTO {schema}.migrations VALUES (999, $1)", readable_from)

    if works:
        run(project)
    else:
        assert "Upgrade chidori-postgres" in refusal(project)


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        (PASSWORD, f"{PASSWORD}-not", "password authentication failed"),
        (f":{PASSWORD}", "", "password"),
        ("/postgres", "/absent", "Create that database"),
        ("/postgres", "/postgres?connect_timeout=5", "Remove that parameter"),
        ("/postgres", "/postgres?sslmode=strict", "verify-full"),
        ("/postgres", "/postgres?sslmode=require", "sslmode"),
        ("/postgres", "/postgres?sslmode=verify-full&sslrootcert=absent.crt", "sslrootcert"),
        ("/postgres", "/postgres?sslmode", "not a valid PostgreSQL URL"),
        ("/postgres", "x/postgres", "not a valid PostgreSQL URL"),
        *(
            (PASSWORD, f"1{mark}{PASSWORD}", "percent-encoded")
            for mark in ("@", "/", "?", "?a=", "#", "[")
        ),
    ],
)
def test_a_url_that_does_not_work_is_explained_without_its_password(
    project, postgres, old, new, says
):
    assert says in refusal(project, new.join(postgres.url.rsplit(old, 1)))


def test_a_port_with_no_database_is_named(project):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{unused.getsockname()[1]}"

        assert f"{place}/db is unavailable" in refusal(
            project, f"postgresql://u:{PASSWORD}@{place}/db"
        )


@pytest.fixture
def role(project, postgres):
    """Give the name of a schema, and of a role with no rights that the project then uses."""
    project.env |= postgres.env()
    name = project.env["CHIDORI_POSTGRES_SCHEMA"]
    postgres.query(f"CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'")
    project.env["CHIDORI_RUN_STORE"] = postgres.url.replace("chidori:", f"{name}:")
    return name


def test_a_role_needs_only_to_own_its_schema(project, postgres, role):
    assert "permission denied for database postgres. Make the role" in refusal(project)

    postgres.query(f"CREATE SCHEMA {role} AUTHORIZATION {role}")

    run(project)


def test_a_role_that_may_only_read_can_look_but_not_run(project, postgres, role):
    run(project, postgres.url)
    assert "permission denied" in refusal(project)
    postgres.query(f"GRANT USAGE ON SCHEMA {role} TO {role}")
    postgres.query(f"GRANT SELECT ON ALL TABLES IN SCHEMA {role} TO {role}")

    project.cli("verify", "agent.py", "last")
    assert "permission denied" in refusal(project)
    with replicas(project, 1, {}) as (server,):
        wait_until(lambda: "permission denied" in server.log)
        assert server.get("/ready").status == 503

        postgres.query(f"GRANT INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {role} TO {role}")

        wait_until(lambda: server.get("/ready").status == 200)
        assert server.create()["status"] == "completed"


def certificate(folder, name):
    command = (
        f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 "
        f"-subj /CN={name} -addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.crt"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder / f"{name}.crt"


def test_verify_full_takes_only_the_right_certificate_for_the_right_host(project, has_postgres):
    with Postgres() as database:
        ours, anothers = certificate(database.dir, "ours"), certificate(database.dir, "anothers")
        shutil.chown(key := ours.with_suffix(".key"), database.dir.owner())
        database.configure(ssl="on", ssl_cert_file=ours, ssl_key_file=key)
        (database.dir / "data/pg_hba.conf").write_text(
            "hostssl all all 127.0.0.1/32 scram-sha-256\n"
        )
        database.stop()
        database.start()
        url = f"{database.url}?sslmode=verify-full&sslrootcert="

        run(project, f"{url}{ours}")
        assert "is not trusted" in refusal(project, f"{url}{anothers}")
        assert "mismatch" in refusal(project, f"{url}{ours}".replace("127.0.0.1", "localhost"))
        assert "no encryption" in refusal(project, f"{database.url}?sslmode=disable")


@pytest.mark.parametrize("when", ["from the start", "after a reload"])
def test_a_database_that_does_not_wait_for_its_disk_does_so_for_us(project, has_postgres, when):
    # Left to itself, it would write the log ten seconds after a commit.
    lazy = {
        "wal_writer_delay": "10s",
        "synchronous_commit": "off" if when == "from the start" else "on",
    }
    with Postgres(**lazy) as database, replicas(project, 1, database.env()) as (server,):
        server.create()
        database.configure(synchronous_commit="off")
        database.query("SELECT pg_reload_conf()")
        wait_until(lambda: database.query("SHOW synchronous_commit") == [("off",)])
        session = server.create()

        server.kill()
        database.stop()
        database.start()

        project.cli("verify", "agent.py", session["id"], env=server.env)


async def test_runs_that_end_in_the_middle_of_a_query_cost_no_connection(project, postgres):
    project.env |= postgres.env()
    project.agent("@chidori.agent\nasync def main(): await chidori.signal('go')")
    last_opened = """
        SELECT max(backend_start) FROM pg_stat_activity WHERE application_name = 'chidori'
    """
    project.env["CHIDORI_POSTGRES_CONNECTIONS"] = "1"
    async with project.open() as engine:

        async def wake_and_end():
            run = await engine.start("agent.py")
            await run.settled()
            await run.interrupt()
            await run.signal("go")
            await run.result()

        await wake_and_end()
        before = postgres.query(last_opened)
        for _ in range(10):
            await wake_and_end()
        await engine.page()

        assert postgres.query(last_opened) == before
