import copy

import pytest

from support.model_server import (
    ModelServer,
    assert_fits,
    complete,
)
from support.protocols import PARAMS


@pytest.fixture
def server():
    with ModelServer(default="Done.") as server:
        yield server


@pytest.fixture
def sent(server):
    async def sent(provider, *messages, **options):
        """Return the body that a request becomes, which must leave the caller's data alone."""
        before = copy.deepcopy((messages, options))
        await complete(server.env(provider), *messages, **options)
        assert (messages, options) == before
        if provider in PARAMS:
            assert_fits(PARAMS[provider], server.bodies[-1])
        return server.bodies[-1]

    return sent
