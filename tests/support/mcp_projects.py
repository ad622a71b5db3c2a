"""Sets a project up to use `mcp_server.py`, and sees what that server has done."""

import json
import subprocess
import sys
from pathlib import Path

SERVER = str(Path(__file__).with_name("mcp_server.py"))
STDIO = {"command": sys.executable, "args": [SERVER, "stdio"]}
ATTEMPT = """
async def attempt(call):
    try:
        return await call
    except chidori.ChidoriError as error:
        return f"{type(error).__name__}: {error}"
"""


def configure(project, file="mcp.json", **servers):
    project.write(file, json.dumps({"mcpServers": servers}))


def calls(project, *expressions):
    """Write an agent that returns, for each call in turn, its value or its error."""
    body = ", ".join(f"await attempt(chidori.{expression})" for expression in expressions)
    project.agent(f"{ATTEMPT}\n@chidori.agent\nasync def main():\n    return [{body}]\n")


def starts(project):
    path = project.dir / "starts.txt"
    return [int(pid) for pid in path.read_text().split()] if path.exists() else []


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


async def output_of(engine):
    return await (await engine.start("agent.py")).result()


class HttpServer:
    def __init__(self, project):
        self._project = project
        self._process = None
        self._port = 0

    def start(self, **env):
        self._process = subprocess.Popen(
            [sys.executable, SERVER, "http", str(self._port)],
            cwd=self._project.dir,
            env=self._project.env | env,
            stdout=subprocess.PIPE,
        )
        self._port = int(self._process.stdout.readline())
        return {"type": "http", "url": f"http://127.0.0.1:{self._port}/mcp"}

    def stop(self):
        if self._process:
            with self._process:
                self._process.kill()
