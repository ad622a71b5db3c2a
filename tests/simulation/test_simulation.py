"""Set CHIDORI_SIMULATION_SEEDS to a range, such as 0-100000, for a long run."""

import os
import sys
import traceback

import pytest

from chidori.engine.driving.ledger import Ledger
from support.simulation import simulate

SEEDS = range(*map(int, os.environ.get("CHIDORI_SIMULATION_SEEDS", "0-600").split("-")))


@pytest.mark.timeout(0)
async def test_nothing_acknowledged_is_lost_no_effect_repeats_unasked_and_replay_equals_live(
    project,
):
    counts = await simulate(project, SEEDS)

    print(dict(counts))
    assert counts["completed"] + counts["cancelled"] == len(SEEDS)
    assert counts["power cuts"] > len(SEEDS) / 2
    assert all(counts[each] for each in ("crashes", "rewinds", "retries", "cancelled", "effects"))


async def expect_a_loss(project, of_what, seeds=range(5000), **options):
    with pytest.raises(ExceptionGroup) as raised:
        await simulate(project, seeds, **options)
    assert raised.group_contains(AssertionError, match=f"^lost .*({of_what})")


@pytest.mark.parametrize(
    ("caller", "complaint"),
    [
        ("_create", "a run that was started"),
        ("_pump", "the intent of an effect that ran"),
        ("accept", "a signal|an answer"),
        ("begin", "a call that was shown"),
        ("close", "an ending|a cancellation"),
    ],
)
async def test_the_simulation_notices_each_sync_that_is_taken_out_of_the_engine(
    project, monkeypatch, caller, complaint
):
    real_sync, removed = Ledger.sync, []

    def seeds():
        yield from range(100)
        assert removed, f"no function named {caller} syncs any more: name the one that does"
        yield from range(100, 5000)

    def sync_unless_called_from_there(ledger):
        names = (frame.f_code.co_name for frame, _ in traceback.walk_stack(sys._getframe()))
        if next(name for name in names if not name.startswith("sync")) == caller:
            removed.append(caller)
            return ledger.flush()
        return real_sync(ledger)

    monkeypatch.setattr(Ledger, "sync", sync_unless_called_from_there)

    await expect_a_loss(project, complaint, seeds())


async def test_the_simulation_notices_a_disk_that_ignores_syncs(project):
    await expect_a_loss(project, "", honours_syncs=False)
