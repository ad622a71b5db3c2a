import importlib
import random

import pytest

from fuzz import TARGETS
from fuzz.choices import Choices


@pytest.mark.parametrize("target", TARGETS)
def test_random_edits_break_no_promise(target):
    check = importlib.import_module(f"fuzz.targets.{target}").check

    for seed in range(100 if target == "manifest" else 500):
        try:
            check(Choices(random.Random(seed).randbytes(256)))
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
