"""Fuzzes one parser: `PYTHONPATH=tests uv run python -m fuzz TARGET -max_total_time=300`.

TARGET is a module in `targets/`. The other arguments are libFuzzer's: a file replays a finding.
"""

import importlib
import logging
import sys

import atheris

from fuzz.choices import Choices

name, *options = sys.argv[1:]
parsers = ["chidori.journal", "chidori.policy", "chidori.typed_json", "chidori.wire"]
parsers += ["chidori_http.streaming.sse", "chidori_server.application", "cronsim"]
with atheris.instrument_imports(include=parsers):
    target = importlib.import_module(f"fuzz.targets.{name}")

logging.disable(logging.WARNING)  # Many a manifest earns one.
atheris.Setup(
    [name, "-max_len=256", "-len_control=0", "-timeout=30", *options],
    lambda data: target.check(Choices(data)),
)
atheris.Fuzz()
