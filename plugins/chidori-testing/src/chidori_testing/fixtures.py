"""The pytest plugin."""

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from chidori_testing.harness import Harness


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--chidori-record",
        action="store_true",
        help="Make real runs for chidori_harness.replay, and save them over its fixtures.",
    )


@pytest.fixture
def chidori_harness(
    pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory
) -> Harness:
    """Runs agents on a script or a recording. Paths are relative to pytest's root folder."""
    # Every pytest session loads this module, and most do not need an engine.
    from chidori_testing.harness import Harness

    scratch, recording = tmp_path_factory.mktemp("chidori"), pytestconfig.option.chidori_record
    return Harness(pytestconfig.rootpath, scratch, recording=recording)
