"""Three servers take sessions while they and their database are killed, frozen and restarted.

The long form: CHAOS_SESSIONS=2000 CHAOS_SEED=2 CHAOS_LEASE=10 pytest -s tests/postgres/test_chaos.py
A seed fixes the sessions and the order of faults, but not their timing.
"""

import os
import random

import pytest

from support.chaos import AGENT, FAULTS, Chaos
from support.cluster import replicas
from support.postgres import Postgres

SESSIONS = int(os.environ.get("CHAOS_SESSIONS", "100"))
SEED = int(os.environ.get("CHAOS_SEED", "1"))
LEASE = float(os.environ.get("CHAOS_LEASE", "2"))


@pytest.mark.timeout(300 + SESSIONS * LEASE)
async def test_nothing_acknowledged_is_lost_and_no_effect_runs_twice_unasked(project, has_postgres):
    project.agent(AGENT)
    with Postgres() as postgres:
        # Runs go cold soon, so that timers and signals also have to find them in the database.
        project.env |= postgres.env() | {
            "CHIDORI_LEASE_SECONDS": str(LEASE),
            "CHIDORI_WARM_SECONDS": "0.2",
        }
        with replicas(project, 3, {}) as servers:
            chaos = Chaos(project, postgres, servers, LEASE, SEED)
            await chaos.run(SESSIONS)

        executions = chaos.executions().values()
        print(
            f"Seed {SEED}: {len(chaos.plans)} sessions, "
            f"{sum(map(len, chaos.signals.values()))} signals, {len(executions)} effects, "
            f"{sum(len(each) > 1 for each in executions)} repeated, "
            f"{sum(map(len, chaos.retries.values()))} retries asked for, "
            f"{sum(log.count('have lapsed') for log in chaos.logs)} lapses. "
            f"Faults: {dict(chaos.faults)}. Answers: {dict(chaos.statuses)}"
        )
        assert list(chaos.violations()) == []
        assert len(chaos.plans) >= SESSIONS and set(chaos.faults) == set(FAULTS)
        sample = random.Random(SEED).sample(sorted(chaos.plans), max(1, SESSIONS // 10))
        async with project.open() as engine:
            for session, plan in chaos.plans.items():
                view = await engine.handle(session).view()
                assert view.output == chaos.outputs[session], plan
            for session in {*sample, *(session for session, _ in chaos.retries)}:
                await engine.verify(session)
