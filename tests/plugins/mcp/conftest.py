import pytest

from support.mcp_projects import STDIO, HttpServer


@pytest.fixture
def http(project, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = HttpServer(project)
    yield server
    server.stop()


@pytest.fixture(params=["stdio", "http"])
def shop(request, http):
    return STDIO if request.param == "stdio" else http.start()
