import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from support.postgres import Postgres, programs
from support.project import Project

settings.register_profile(
    "chidori",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("chidori")

# A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    return Project(folder)


@pytest.fixture(scope="session")
def has_postgres():
    if programs() is None:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("These tests need PostgreSQL's server programs, such as `pg_ctl`.")


@pytest.fixture(scope="session")
def postgres(has_postgres):
    """One server for all the tests that do not stop it. Each takes a schema with `env()`."""
    with Postgres() as server:
        yield server


def pytest_collection_modifyitems(config, items):
    if not os.environ.get("CHIDORI_REAL_MODEL_URL"):
        opt_in = [item for item in items if item.get_closest_marker("real_model")]
        config.hook.pytest_deselected(items=opt_in)
        items[:] = [item for item in items if not item.get_closest_marker("real_model")]
