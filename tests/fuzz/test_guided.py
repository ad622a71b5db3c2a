import subprocess
import sys
from pathlib import Path

import pytest

from fuzz import TARGETS


@pytest.mark.parametrize("target", TARGETS)
def test_a_short_guided_search_finds_nothing(project, target):
    runs = 200 if target == "manifest" else 1000

    done = subprocess.run(
        [sys.executable, "-m", "fuzz", target, "-seed=1", f"-runs={runs}"],
        cwd=project.dir,
        env=project.env | {"PYTHONPATH": str(Path(__file__).parent.parent), "PYTHONHASHSEED": "0"},
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stdout + done.stderr
    assert f"Done {runs} " in done.stderr
    assert "\tNEW" in done.stderr, "no coverage reached the fuzzer"
