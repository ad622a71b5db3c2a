"""Clients, faults and an audit for a cluster, all drawn from one seed.

The audit trusts two witnesses, and neither is the database: a file that the effects append to, and
the clients' notes of what was acknowledged and what they asked to have retried.
"""

import asyncio
import collections
import json
import random
import re
import time

import aiohttp

from support.cluster import ASYNC

AGENT = """
import json, os, time

def witness(*facts):
    descriptor = os.open("ledger", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(descriptor, json.dumps([*facts, chidori.idempotency_key()]).encode() + b"\\n")
    os.close(descriptor)

@chidori.effect
def once(session: str, step: int, seconds: float) -> str:
    witness("once", session, step, receipt := os.urandom(8).hex())
    time.sleep(seconds)
    return receipt

@chidori.effect(idempotent=True)
async def repeatable(session: str, step: int, seconds: float) -> str:
    witness("repeatable", session, step, receipt := os.urandom(8).hex())
    await asyncio.sleep(seconds)
    return receipt

@chidori.agent
async def main(session: str, plan: list[tuple[str, float]]) -> list:
    results = []
    for step, (kind, seconds) in enumerate(plan):
        if kind == "signal":
            results.append((await chidori.signal("note")).payload)
        elif kind == "timer":
            results.append(await asyncio.sleep(seconds))
        else:
            results.append(await (once if kind == "once" else repeatable)(session, step, seconds))
    extra = await chidori.signal("note", timeout=0.05)
    return [*results, extra.payload]
"""

FAULTS = (
    "kill",
    "long freeze of a group",
    "crash of the database",
    "long freeze of a server",
    "short freeze of a group",
    "sigterm",
    "short freeze of a server",
)
_CLIENTS = 40
_STUCK_SECONDS = 120


class Chaos:
    def __init__(self, project, postgres, servers, lease, seed):
        self._project = project
        self._postgres = postgres
        self._servers = servers
        self._lease = lease
        self._seed = seed
        self._idle = set(range(len(servers)))
        self._is_calm = False
        self.logs = []
        self.faults = collections.Counter()
        self.statuses = collections.Counter()
        self.plans = {}
        """Of the sessions that were acknowledged."""
        self.signals = collections.defaultdict(list)
        self.retries = collections.defaultdict(set)
        """The questions that were answered with retry, by session and step."""
        self.outputs = {}

    async def run(self, sessions):
        """Go on until there were that many sessions, and every kind of fault."""
        timeout = aiohttp.ClientTimeout(total=self._lease)
        async with aiohttp.ClientSession(timeout=timeout) as self._http:
            self._wanted, self._started = sessions, 0
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._cause_faults())
                for _ in range(_CLIENTS):
                    tasks.create_task(self._be_a_client())
        self.logs += [server.log for server in self._servers]

    # Faults

    async def _cause_faults(self):
        chance = random.Random(f"{self._seed} faults")
        async with asyncio.TaskGroup() as tasks:
            while not self.faults or self._started < self._wanted:
                for fault in chance.sample(FAULTS, len(FAULTS)):
                    # Faults overlap, but each waits for some work to hit.
                    mark = len(self.outputs) + chance.randint(5, 30)
                    await self._until(lambda mark=mark: len(self.outputs) >= mark)
                    await self._until(lambda: len(self._idle) > 1)
                    self.faults[fault] += 1
                    if fault == "crash of the database":
                        await self._crash_database(chance.uniform(0, 1.5 * self._lease))
                    else:
                        self._idle.remove(index := chance.choice(sorted(self._idle)))
                        tasks.create_task(self._afflict(index, fault, chance.random()))
        self._is_calm = True

    async def _crash_database(self, seconds):
        await asyncio.to_thread(self._postgres.stop)
        await asyncio.sleep(seconds)
        await asyncio.to_thread(self._postgres.start)

    async def _afflict(self, index, fault, share):
        server = self._servers[index]
        if "freeze" in fault:
            server.freeze(group="group" in fault)
            await asyncio.sleep(self._lease * (1.3 + share if "long" in fault else 0.8 * share))
            server.thaw()
        else:
            if fault == "kill":
                server.kill()
            else:
                assert await asyncio.to_thread(server.stop) == 0, server.log
            await asyncio.sleep(self._lease * share)
            while not await asyncio.to_thread(self._restart, server):
                await asyncio.sleep(0.5)
        self._idle.add(index)

    def _restart(self, server):
        self.logs.append(server.log)
        try:
            return server.start()
        except AssertionError:
            assert "is unavailable" in server.log, server.log
            return None

    async def _until(self, condition):
        while not condition():
            await asyncio.sleep(0.02)

    # Clients

    async def _be_a_client(self):
        while not self._is_calm or self._started < self._wanted:
            self._started += 1
            await self._see_through(f"s{self._started}")

    async def _see_through(self, session):
        chance = random.Random(f"{self._seed} {session}")
        kinds = ["once", "signal", *chance.choices(["once", "repeatable", "signal", "timer"], k=4)]
        plan = [(kind, chance.choice([0, 0.02, 0.1, 0.5])) for kind in chance.sample(kinds, 6)]
        path = f"/sessions/{session}"
        body = {"session_id": session, "input": {"session": session, "plan": plan}}
        await self._ask(chance, "/sessions", body, session, {202})
        self.plans[session] = plan
        for number in range(kinds.count("signal")):
            await asyncio.sleep(chance.choice([0, 0.1, 0.7]))
            note = {"name": "note", "payload": f"{session}.{number}"}
            # A repeat may find that the first one has ended the session, and is still a duplicate.
            await self._ask(chance, f"{path}/signal", note, note["payload"], {202})
            self.signals[session].append(note["payload"])
        # From here on it only looks, and answers what it is asked. Looking wakes no run.
        deadline = time.monotonic() + _STUCK_SECONDS
        while (view := await self._ask(chance, path, None, None, {200}))["status"] != "completed":
            assert view["status"] != "failed" and time.monotonic() < deadline, view
            for question in view["questions"]:
                assert question["kind"] == "unknown_outcome", view
                self.retries[session, question["args"]["step"]].add(question["id"])
                answer = {"decision": "retry", "question": question["id"]}
                await self._ask(chance, f"{path}/approve", answer, None, {202, 409})
            await asyncio.sleep(0.4)
        self.outputs[session] = view["output"]

    async def _ask(self, chance, path, body, key, expected):
        """Repeat a request, as a client behind a load balancer would, until it is answered."""
        headers = ASYNC | ({"Idempotency-Key": key} if key else {})
        deadline = time.monotonic() + _STUCK_SECONDS
        while True:
            assert time.monotonic() < deadline, f"{path} is never answered"
            url = chance.choice(self._servers).url + path
            try:
                async with self._http.request(
                    "POST" if body else "GET", url, json=body, headers=headers
                ) as response:
                    status, reply = response.status, await response.json()
            except aiohttp.ClientError, TimeoutError:
                status = "no answer"
            self.statuses[status] += 1
            if status not in (503, "no answer"):
                assert status in expected, (path, status, reply)
                return reply
            await asyncio.sleep(0.2)

    # The audit

    def executions(self):
        found = collections.defaultdict(list)
        for line in (self._project.dir / "ledger").read_text().splitlines():
            _, session, step, receipt, key = json.loads(line)
            found[session, step].append((receipt, key))
        return found

    def violations(self):
        executions = self.executions()
        for session, plan in self.plans.items():
            *results, extra = self.outputs[session]
            taken = [
                result for (kind, _), result in zip(plan, results, strict=True) if kind == "signal"
            ]
            if taken != self.signals[session] or extra is not None:
                yield f"{session} was sent {self.signals[session]}, and took {[*taken, extra]}"
            for step, (kind, _) in enumerate(plan):
                if kind not in ("once", "repeatable"):
                    continue
                ran, asked = executions[session, step], len(self.retries.get((session, step), ()))
                if results[step] not in (receipt for receipt, _ in ran):
                    yield f"Step {step} of {session} has a result that no effect gave"
                if kind == "once" and len(ran) > 1 + asked:
                    yield f"Step {step} of {session} ran {len(ran)} times, with {asked} retries"
                if kind == "repeatable" and (asked or len({key for _, key in ran}) > 1):
                    yield f"Step {step} of {session} was asked about, or changed its key"
        yield from (log for log in self.logs if re.search("Traceback|set aside|lost commits", log))
