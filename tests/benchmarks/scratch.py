"""A copy of the benchmarks' agents, with the tests' helpers for PostgreSQL and servers at hand."""

import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent))

from support.cluster import gated_agent, replicas  # noqa: E402
from support.postgres import Postgres  # noqa: E402
from support.project import Project, wait_until  # noqa: E402

__all__ = ["Postgres", "gated_agent", "replicas", "scratch_project", "wait_until"]


@contextlib.contextmanager
def scratch_project(env):
    with tempfile.TemporaryDirectory() as temporary:
        project = Project(shutil.copytree(HERE / "agents", Path(temporary, "agents")))
        project.env |= env
        yield project
