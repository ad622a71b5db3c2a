"""A project and a store, filled through the library."""

import asyncio
import itertools
import json
import os
import shutil
import sys
from pathlib import Path

from support.project import Project

STORED_RUNS, CALLS_IN_A_RUN, CHILDREN = 100, 100, 10
_POLICY = {"rules": [{"target": "tool:risky", "decision": "ask_before"}], "default": "always_allow"}


class Bench(Project):
    def __init__(self, folder):
        super().__init__(shutil.copytree(Path(__file__).with_name("project"), folder))
        self.env |= {
            "CHIDORI_POLICY": json.dumps(_POLICY),
            "CHIDORI_TEST_LLM_RESPONSE": "A reply of ordinary length. " * 10,
            "CHIDORI_HTTP_ALLOW_HOSTS": "127.0.0.1",
            "CHIDORI_SHELL_ALLOW": "true",
        }
        # The second kind are libpq's, for a store in PostgreSQL.
        passed_on = ("CHIDORI_RUN_STORE", "PG")
        self.env |= {name: each for name, each in os.environ.items() if name.startswith(passed_on)}
        self.size = 0
        self._numbers = itertools.count()
        if self.json("runs", "--json"):
            sys.exit("The store holds runs, and this prunes some. Give it an empty one.")

    @property
    def calls(self):
        return CALLS_IN_A_RUN * self.size

    @property
    def children(self):
        return CHILDREN * self.size

    def fresh_name(self):
        return f"name-{next(self._numbers)}"

    def grow_to(self, size):
        """Add short runs, of which every tenth waits for an answer, and a long completed one."""
        added, self.size = size - self.size, size
        self.start_all(
            "short.py", [{"ask": number % 10 == 0} for number in range(STORED_RUNS * added)]
        )
        self.completed = self.long_run("end")

    def long_input(self, then):
        return {"calls": self.calls, "then": then, "children": self.children}

    def long_run(self, then):
        return self.start_all("long.py", [self.long_input(then)])[0]

    def start_all(self, agent, inputs):
        """Return the runs' ids, once each has ended or paused."""

        async def start():
            async with self.open(max_active=32) as engine:
                runs = [await engine.start(agent, input) for input in inputs]
                views = [await run.settled() for run in runs]
            assert not any(view.error for view in views), views[0]
            return [view.id for view in views]

        return asyncio.run(start())
