import pytest

from support.web_server import WebServer


@pytest.fixture
def web(project):
    project.env["CHIDORI_HTTP_ALLOW_HOSTS"] = "127.0.0.1"
    with WebServer() as server:
        yield server
