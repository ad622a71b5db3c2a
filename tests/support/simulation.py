"""Drives the real engine through generated agents, reordered completions, crashes and power cuts.

What the outside world was told, and what was done to it, is kept apart from the journal.
"""

import asyncio
import collections
import contextlib
import itertools
import random
from pathlib import Path

import chidori
from chidori.plugin import Decision, Gate, HostFunction, Verdict, hookimpl
from support.volatile_store import Disk

AGENT = Path(__file__).parent.parent / "simulation/interpreter.py"

_LEAVES = ["write"] * 4 + ["put", "read", "guarded", "fail", "note", "sleep", "signal", "input"]
_BRANCHES = ["sequence", "sequence", "gather", "as_completed", "race", "group", "impatient"]
_MOST_FAULTS = 6


def generate(rng, labels, depth=3):
    label = f"s{next(labels)}"
    if depth == 0 or rng.random() < 0.3:
        return [rng.choice(_LEAVES), label, rng.random() / 500]
    kind = rng.choice([*_BRANCHES, rng.choice(["child", "child", "doomed_child"])])
    if kind == "impatient":
        return [kind, label, [rng.choice(["write", "read", "signal"]), f"s{next(labels)}"]]
    count = 1 if kind.endswith("child") else rng.randint(2, 3)
    return [kind, label, *(generate(rng, labels, depth - 1) for _ in range(count))]


class Machine(Disk):
    """Its fuse cuts the power, or only kills the process, whose writes then stay unsynced."""

    spares_writes = False

    def operate(self):
        if self.spares_writes and self.fuse == 0:
            self.powered = False
        super().operate()

    async def acquire(self, run_id):
        if run_id not in self.files:  # The alarm of a run that was cancelled while it slept.
            raise chidori.RunNotFound(f"There is no run {run_id}.")
        return await super().acquire(run_id)

    def sync(self, name):
        # A torn tail has been durable since the restart. A slow sync would vouch for its length,
        # though it may be cut off and written over meanwhile.
        return super().sync(name) if self.files[name].endswith(b"\n") else self.operate()

    def fail_now(self):
        self.fuse = 0
        self.operate()

    def restart(self):
        if self.spares_writes:
            self.powered, self.fuse = True, None
        else:
            self.power_on()


class World:
    """The effects, and a ledger of all that happened outside the engine."""

    def reset(self, rng):
        self._rng = rng
        self.keys = collections.defaultdict(list)
        """For each step that changed the world, the key that it came with each time."""
        self.consents = collections.Counter()
        self.allowed = set()
        self.given = collections.defaultdict(set)
        """For each step, the values that the agent may have got from it."""
        self.promises = {}
        """Text that the journal must hold, and what is lost if it does not."""
        self.calls_shown = 0
        self.is_mended = False

    def value_for(self, label):
        self.given[label].add(value := f"{self._rng.getrandbits(80):020x}")
        return value

    @hookimpl
    def chidori_host_functions(self):
        def gate(call):
            return Gate(call.function, call.args)

        return [
            HostFunction("write", self._change, gate=gate, repeatable=False),
            HostFunction("put", self._change, gate=gate, repeatable=True, writes=True),
            HostFunction("read", self._take_a_while, gate=gate, repeatable=True),
        ]

    @hookimpl
    def chidori_policy(self, gate):
        return Verdict(Decision.ASK) if gate.args.get("kind") == "guarded" else None

    def _change(self, call):
        self.keys[call.args["kind"], call.args["label"]].append(call.key)
        self.promises[f'"{call.key}"'] = "the intent of an effect that ran"
        return self._take_a_while(call)

    async def _take_a_while(self, call):
        await asyncio.sleep(self._rng.choice([0, 0, 0.001, 0.002]))
        kind, label = call.args["kind"], call.args["label"]
        if kind == "fail" or (kind == "flaky" and not self.is_mended):
            raise ValueError(self.value_for(label))
        return self.value_for(label)


class Trial:
    """One seed: one run, from its start to its end."""

    def __init__(self, engine, machine, world, rng):
        self._engine, self._machine, self._world, self._rng = engine, machine, world, rng
        self._output = None
        self.counts = collections.Counter()

    async def play(self):
        rng, machine = self._rng, self._machine
        plan = generate(rng, itertools.count())
        if rng.random() < 0.15:
            plan = ["sequence", "all", plan, ["flaky", "last"]]
        self._run = run = await self._engine.start(AGENT, {"plan": plan})
        self._world.promises['"plan"'] = "a run that was started"
        for faults in itertools.count():
            self._risky = faults < _MOST_FAULTS
            machine.fuse = rng.randint(0, 40) if self._risky else None
            machine.spares_writes = rng.random() < 0.3
            try:
                await (self._resume() if faults else self._tempt_fate())
                view = await self._attend()
                if machine.powered:
                    break
            except chidori.StoreError:
                assert not machine.powered
            self.counts["crashes" if machine.spares_writes else "power cuts"] += 1
            await run.interrupt()
            while run.in_memory:  # An alarm has woken it, and it has yet to meet the dead disk.
                await asyncio.sleep(0.001)
            machine.restart()
            await self._check_promises()
        machine.fuse = None
        self.counts[view.status] += 1
        self._check_effects()
        await self._check_replay(view)

    # What people and clients do.

    async def _tempt_fate(self, chance=0.08):
        """The instant after an acknowledgement is the worst one for a fault."""
        if self._risky and self._rng.random() < chance:
            self._machine.fail_now()

    async def _resume(self):
        until_seq = self._rng.randint(0, 8) if self._rng.random() < 0.15 else None
        if until_seq is not None:
            self._output = None
            self.counts["rewinds"] += 1
        # It may have been cancelled, or its alarm may have woken it first.
        with contextlib.suppress(chidori.Conflict, chidori.RunBusy):
            await self._engine.resume(self._run.id, until_seq=until_seq)

    async def _attend(self):
        world = self._world
        while True:
            view = await self._run.settled()
            world.calls_shown = max(world.calls_shown, view.call_count)
            if view.status == "failed":
                await self._retry(view)
            elif view.ended:
                assert self._output in (None, view.output), "lost an ending: the run has another"
                if view.status == "completed":
                    self._output = view.output
                    world.promises[view.output["stamp"]] = "an ending"
                await self._tempt_fate(0.2)
                return view
            else:
                await self._tempt_fate()
                # A timer or a race may get there first.
                with contextlib.suppress(chidori.Conflict):
                    await self._prompt(view)
                await self._tempt_fate()

    async def _retry(self, view):
        assert view.error_type == "ValueError", view.traceback or view.error
        self._world.is_mended = True
        self._world.consents.update(
            label for kind, label in self._world.keys if kind in ("fail", "flaky")
        )
        self.counts["retries"] += 1
        await self._engine.resume(self._run.id, retry_failed=True)

    async def _prompt(self, view):
        rng, world, roll = self._rng, self._world, self._rng.random()
        if roll < 0.02:
            await self._run.cancel(reason := world.value_for("cancel"))
            world.promises[reason] = "a cancellation"
        elif roll < 0.12:
            await self._signal("unawaited")
        elif view.questions and (not view.signals or roll < 0.55):
            await self._answer(rng.choice(view.questions))
        else:
            await self._signal(rng.choice(view.signals))

    async def _signal(self, name):
        await self._run.signal(name, payload := self._world.value_for(name), key=payload)
        self._world.promises[payload] = "a signal"
        if self._rng.random() < 0.2:
            assert await self._run.signal(name, "again", key=payload) == "duplicate"

    async def _answer(self, question):
        world = self._world
        label = question.prompt if question.kind == "input" else question.args["label"]
        value = world.value_for(label)
        choices = {"input": [value], "approval": ["allow"]}.get(question.kind, ["retry", "supply"])
        if "reuse" in question.choices and question.details["earlier"]["args"] == question.args:
            choices.append("reuse")
        decision = self._rng.choice(choices)
        # Counted first, since an answer may count though the power fails before it is confirmed.
        world.consents[label] += decision == "retry"
        if decision in ("allow", "retry"):
            world.allowed.add(label)
        await self._run.answer(decision, question=question.id, result=value, reason=value)
        world.promises[value] = "an answer"

    # What must hold.

    async def _check_promises(self):
        # A torn line has no checksum, and does not count.
        journal = (await self._machine.read(self._run.id)).decode()
        journal = journal[: max(0, journal.rfind('"crc":', 0, -len('"00000000"}')))]
        lost = {what for text, what in self._world.promises.items() if text not in journal}
        assert not lost, f"lost {' and '.join(sorted(lost))}"
        assert journal.count('"e":"call"') >= self._world.calls_shown, "lost a call that was shown"

    def _check_effects(self):
        world = self._world
        for (kind, label), keys in world.keys.items():
            times = len(set(keys) if kind == "put" else keys)
            assert times <= 1 + world.consents[label], f"repeated unasked: {label}"
            assert kind != "guarded" or label in world.allowed, f"ran unapproved: {label}"
            self.counts["effects"] += len(keys)

    async def _check_replay(self, view):
        engine, recording = self._engine, await self._run.recording()
        if view.status == "cancelled":
            assert view.error in self._world.given["cancel"]
            await engine.replay(recording)
            return
        for label, value in _received(view.output["seen"]):
            assert value in self._world.given[label], f"{label} gave what nobody sent: {value}"
        assert (await engine.verify(recording)).output == view.output
        checkpoint = engine.read_checkpoint(recording.checkpoint())
        assert (await engine.verify(checkpoint, AGENT)).output == view.output


def _received(output):
    if isinstance(output, dict):
        yield from output.items()
    elif isinstance(output, list):
        for each in output:
            yield from _received(each)


async def simulate(project, seeds, *, lanes=4, honours_syncs=True):
    """Play each seed, several at a time, and return how often each kind of thing happened."""
    seeds, counts = iter(seeds), collections.Counter()

    async def lane(warm_for):
        disk_rng, world = random.Random(), World()
        machine = Machine(disk_rng, honours_syncs)
        async with project.open(store=machine, plugins=[world], warm_for=warm_for) as engine:
            for seed in seeds:
                rng = random.Random(seed)
                disk_rng.seed(rng.random())
                world.reset(random.Random(rng.random()))
                machine.power_on()
                trial = Trial(engine, machine, world, rng)
                try:
                    async with asyncio.timeout(60):
                        await trial.play()
                except Exception as error:
                    error.add_note(f"seed {seed}")
                    raise
                counts.update(trial.counts)
                for name in list(machine.files)[:-3]:  # A late alarm may be looking at the last.
                    del machine.files[name]

    async with asyncio.TaskGroup() as group:
        # Every other engine drops a run as soon as it waits, and rebuilds it from the store.
        for number in range(lanes):
            group.create_task(lane(30 if number % 2 else 0))
    return counts
