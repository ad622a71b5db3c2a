"""A real PostgreSQL of our own, on a free loopback port."""

import asyncio
import contextlib
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import asyncpg

PASSWORD = "s3cret-of-the-tests"

_schemas = itertools.count()


def programs():
    """Return the folder of PostgreSQL's programs. Debian keeps it off the PATH."""
    found = [*Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"), shutil.which("pg_ctl")]
    return next((Path(each).resolve().parent for each in found if each), None)


class Postgres:
    """Use as a context manager. It keeps its port through `stop` and `start`."""

    def __init__(self, **settings):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"postgresql://chidori:{PASSWORD}@127.0.0.1:{self.port}/postgres"
        self._settings = settings
        # It refuses to run as root, and another user cannot reach pytest's folders.
        self._user = "nobody" if os.geteuid() == 0 else None
        self.dir = Path(tempfile.mkdtemp(prefix="postgres-"))

    def __enter__(self):
        if self._user:
            shutil.chown(self.dir, self._user)
        (self.dir / "password").write_text(PASSWORD)
        self.run("initdb", "-D", "data", "-U", "chidori", "--pwfile", "password", "--no-sync",
                 "-A", "scram-sha-256", "-E", "UTF8", "--locale", "C")  # fmt: skip
        self.configure(
            port=self.port,
            listen_addresses="127.0.0.1",
            unix_socket_directories="",
            **self._settings,
        )
        return self.start()

    def __exit__(self, *_):
        with contextlib.suppress(subprocess.CalledProcessError):
            self.stop()
        shutil.rmtree(self.dir)

    def run(self, program, *args):
        command = [programs() / program, *map(str, args)]
        subprocess.run(command, check=True, capture_output=True, cwd=self.dir, user=self._user)

    def configure(self, **settings):
        with open(self.dir / "data/postgresql.conf", "a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())

    def start(self):
        self.run("pg_ctl", "-D", "data", "-l", "log", "start")
        return self

    def stop(self, mode="immediate"):
        """The default is a crash, from which the next start recovers."""
        self.run("pg_ctl", "-D", "data", "-m", mode, "stop")

    def env(self):
        """Return the variables that name a new, empty store."""
        return {
            "CHIDORI_RUN_STORE": self.url,
            "CHIDORI_POSTGRES_SCHEMA": f"store_{os.getpid()}_{next(_schemas)}",
        }

    def query(self, sql, *args):
        async def ask():
            connection = await asyncpg.connect(self.url)
            try:
                return [tuple(row) for row in await connection.fetch(sql, *args)]
            finally:
                await connection.close()

        with ThreadPoolExecutor(1) as thread:  # An async test has a loop in this one.
            return thread.submit(asyncio.run, ask()).result()
