"""Drives the real engine through generated agents, reordered completions and power cuts."""

import asyncio
import collections
import itertools
import random
from pathlib import Path

import chidori
from chidori.plugin import Gate, HostFunction, hookimpl
from support.volatile_store import Disk

AGENT = Path(__file__).parent.parent / "simulation/interpreter.py"


def generate(rng, labels, depth=3):
    label = f"s{next(labels)}"
    if depth == 0 or rng.random() < 0.25:
        kind = rng.choice(["write"] * 4 + ["read", "fail", "note", "sleep", "signal", "input"])
        return [kind, label, rng.random() / 500]
    kind = rng.choice(
        ["sequence", "sequence", "gather", "as_completed", "race", "child", "impatient"]
    )
    if kind == "impatient":
        return [kind, label, [rng.choice(["write", "read", "signal"]), f"s{next(labels)}"]]
    count = 1 if kind == "child" else rng.randint(2, 4)
    return [kind, label, *(generate(rng, labels, depth - 1) for _ in range(count))]


class World:
    """The effects, and an independent ledger of how often each really happened."""

    def __init__(self):
        self.rng = self.happened = None

    @hookimpl
    def chidori_host_functions(self):
        def gate(call):
            return Gate(call.function, call.args)

        return [
            HostFunction("write", self._write, gate=gate, repeatable=False),
            HostFunction("read", self._take_a_while, gate=gate, repeatable=True),
        ]

    def _write(self, call):
        self.happened[call.args["label"]] += 1
        return self._take_a_while(call)

    async def _take_a_while(self, call):
        await asyncio.sleep(self.rng.choice([0, 0, 0.001, 0.002]))
        if call.args.get("fail"):
            raise ValueError(call.args["label"])
        return [call.args["label"], self.rng.random()]


class Simulation:
    """One engine and its workers serve many seeds. A cut stops the run's driver, as a crash does."""

    def __init__(self, folder, env, *, honours_syncs=True):
        self._rng = random.Random()
        self._disk, self._world = Disk(self._rng, honours_syncs), World()
        self._world.rng = self._rng
        self._opening = chidori.open(
            folder, env=env, policy="trusted", store=self._disk, plugins=[self._world]
        )

    async def __aenter__(self):
        self._engine = await self._opening.__aenter__()
        return self

    async def __aexit__(self, *error):
        await self._opening.__aexit__(None, None, None)

    async def check(self, seed):
        """Return how many cuts the run went through."""
        rng, disk, engine = self._rng, self._disk, self._engine
        rng.seed(seed)
        self._world.happened = happened = collections.Counter()
        self._consents, self._acknowledged = collections.Counter(), set()
        disk.power_on()
        run = await engine.start(AGENT, {"plan": generate(rng, itertools.count())})
        for cuts in itertools.count():
            disk.fuse = rng.randint(0, 25) if cuts < 6 else None
            try:
                view = await self._attend(
                    run, rewind=cuts in (1, 3) and rng.random() < 0.4, resume=cuts > 0
                )
                if view.ended and disk.powered:
                    break
            except chidori.StoreError:
                assert not disk.powered
            await run.interrupt()
            disk.power_on()
            assert self._acknowledged <= (await run.recording()).history.mail_ids, "lost a signal"
        disk.fuse = None
        assert view.status == "completed", view.traceback or view.error
        repeated = [label for label, times in happened.items() if times > 1 + self._consents[label]]
        assert not repeated, f"repeated unasked: {repeated}"
        recording = await run.recording()
        assert (await engine.verify(recording)).output == view.output
        await engine.verify(engine.read_checkpoint(recording.checkpoint()), AGENT)
        disk.files.clear()
        return cuts

    async def _attend(self, run, *, rewind, resume):
        rng = self._rng
        if resume:
            await self._engine.resume(run.id, until_seq=rng.randint(0, 8) if rewind else None)
        while not (view := await run.settled()).ended:
            try:
                if view.questions and (not view.signals or rng.random() < 0.5):
                    await self._answer(run, rng.choice(view.questions))
                else:
                    key = f"{rng.getrandbits(80):020x}"
                    await run.signal(rng.choice(view.signals), rng.random(), key=key)
                    self._acknowledged.add(key)
            except chidori.Conflict:
                pass  # A timer or a race got there first.
        return view

    async def _answer(self, run, question):
        decision = (
            "an answer" if question.kind == "input" else self._rng.choice(["retry", "supply"])
        )
        if decision == "retry":
            self._consents[question.args["label"]] += 1
        await run.answer(decision, question=question.id, result="supplied")
