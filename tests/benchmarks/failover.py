"""Times how soon a killed server's runs go on elsewhere, with the default lease.

uv run tests/benchmarks/failover.py
"""

import random
import statistics
import time

from scratch import Postgres, gated_agent, replicas, scratch_project, wait_until


def failover_seconds(postgres, runs=50):
    """Return the time from `kill -9` until all of a server's runs go on elsewhere."""
    with scratch_project(postgres.env()) as project:
        gated_agent(project, "@chidori.agent\nasync def main():\n    await repeatable_gate('held')")
        with replicas(project, 3, {}) as (dying, *_):
            for number in range(runs):
                dying.begin(f"s{number}")
            wait_until(lambda: len(project.tally()) == runs)
            time.sleep(random.uniform(0, 2))  # To any point between two renewals.
            began = time.perf_counter()
            dying.kill()
            wait_until(lambda: len(project.tally()) == 2 * runs)
            return time.perf_counter() - began


if __name__ == "__main__":
    with Postgres() as server:
        times = [failover_seconds(server) for _ in range(5)]
    print(
        f"A killed server's 50 runs go on after {statistics.median(times):.1f} s "
        f"({min(times):.1f} to {max(times):.1f})"
    )
