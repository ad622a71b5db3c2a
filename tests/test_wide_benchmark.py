"""The wide benchmark keeps up with the product. Its times are not judged here."""

import subprocess
import sys
from pathlib import Path

from support.project import BASE_ENV


def test_it_has_a_case_for_every_command_and_route():
    command = [sys.executable, Path(__file__).parent / "benchmarks/wide", "-k", "GET /health"]

    done = subprocess.run(command, env=BASE_ENV, text=True, capture_output=True)

    assert "GET /health" in done.stdout, done.stderr
    assert "Not covered" not in done.stdout
