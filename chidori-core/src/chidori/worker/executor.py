"""An effect executor: an ordinary, unpatched process with its own copy of the agent's modules.

The engine opens *lanes* to it, each served by a thread. A plain function runs on its lane's
thread, so a request wakes the very thread that does the work. Async functions share one event
loop, and so can share connection pools.

Functions that have lately been quick may come in a *burst*, and run one after another. Those of
a burst that have not started after a moment are handed back, to be given a lane each.
"""

import asyncio
import atexit
import importlib
import inspect
import os
import queue
import signal
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import Awaitable, Iterator
from typing import Any, NamedTuple

from chidori.errors import UsageError
from chidori.wire.messages import Outcome
from chidori.worker import current, failures, import_hooks, project
from chidori.worker.connection import Connection
from chidori.worker.signature import EFFECTS, Signature

_QUICK_SECONDS = 0.0002
_BURST_SECONDS = 0.005


def _adopt(root: str, entry: str, files: dict[str, str]) -> project.Project:
    source = project.Project(root, entry, files)
    project.install()
    project.importer.activate(source, {})
    return source


class _Agent(NamedTuple):
    root: str
    entry: str
    files: dict[str, str]

    def send_to_children(self, spawn: Any) -> None:
        """A child of multiprocessing starts afresh, and must import the functions it is sent."""
        real = spawn.get_preparation_data
        spawn.get_preparation_data = lambda name: real(name) | {"chidori": self}

    def __reduce__(self) -> tuple[Any, ...]:
        return _adopt, tuple(self)


def serve(descriptor: int, options: dict[str, Any]) -> None:
    agent = _Agent(options["root"], options["entry"], options["files"])
    source = _adopt(*agent)
    project.exempt_installed_imports()
    import_hooks.when_imported("multiprocessing.spawn", agent.send_to_children)
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    executor = _Executor(source)
    lanes = socket.socket(fileno=descriptor)
    while descriptors := socket.recv_fds(lanes, 1, 1)[1]:
        lane = Connection(descriptors[0])
        threading.Thread(target=executor.serve_lane, args=[lane], daemon=True).start()
    if executor.running:
        # Nobody can record these effects now. Left alive, they could overlap their own retry.
        os.killpg(0, signal.SIGKILL)
    atexit._run_exitfuncs()
    sys.stdout.flush()


def _drain(orders: deque[Any]) -> Iterator[Any]:
    """Two threads may drain one deque, and each order goes to just one of them."""
    while True:
        try:
            order = orders.popleft()
        except IndexError:
            return
        yield order


class _Executor:
    def __init__(self, source: project.Project) -> None:
        self.running: dict[int, asyncio.Task[None] | None] = {}
        self._source = source
        self._effects: dict[tuple[str, str], Signature] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        self._setting_up = threading.Lock()
        self._bursts: queue.SimpleQueue[tuple[float, Connection, deque[Any]]] = queue.SimpleQueue()
        self._watching = threading.Lock()

    def serve_lane(self, lane: Connection) -> None:
        while messages := lane.receive():
            for kind, body in messages:
                if kind == "cancel":
                    if self._loop is not None:
                        self._loop.call_soon_threadsafe(self._cancel, body)
                elif len(body) == 1:
                    self._run(lane, *body[0])
                else:
                    self._run_burst(lane, deque(body))

    def _run_burst(self, lane: Connection, orders: deque[Any]) -> None:
        if self._watching.acquire(blocking=False):
            threading.Thread(target=self._hand_back_late_orders, daemon=True).start()
        self._bursts.put((time.monotonic() + _BURST_SECONDS, lane, orders))
        for order in _drain(orders):
            self._run(lane, *order)

    def _hand_back_late_orders(self) -> None:
        while True:
            deadline, lane, orders = self._bursts.get()
            if orders:
                time.sleep(max(0, deadline - time.monotonic()))
            for request, *_ in _drain(orders):
                lane.send(["unstarted", request, None])

    def _run(
        self, lane: Connection, request: int, module: str, name: str, args: Any, key: str
    ) -> None:
        self.running[request] = None
        current.effect.set(
            current.EffectContext(key, lambda record: lane.send(["log", request, record]))
        )
        outcome: Outcome
        began = time.monotonic()
        try:
            effect = self._effects.get((module, name)) or self._load(module, name)
            result = effect.function(**effect.unpack_arguments(args, recorded=True))
            if type(result) is not dict and inspect.isawaitable(result):
                finish = self._finish(lane, request, effect, result)
                self._event_loop().call_soon_threadsafe(self._spawn, request, finish)
                return
            outcome = {"value": effect.pack_result(result)}
        except BaseException as error:
            outcome = {"error": failures.capture(error)}
        del self.running[request]
        quick = time.monotonic() - began < _QUICK_SECONDS
        lane.send(["quick" if quick else "done", request, outcome])

    async def _finish(
        self, lane: Connection, request: int, effect: Signature, result: Awaitable[Any]
    ) -> None:
        outcome: Outcome
        try:
            outcome = {"value": effect.pack_result(await result)}
        except BaseException as error:
            outcome = {"error": failures.capture(error)}
        del self.running[request]
        lane.send(["done", request, outcome])

    def _spawn(self, request: int, coroutine: Any) -> None:
        self.running[request] = asyncio.ensure_future(coroutine)

    def _cancel(self, request: int) -> None:
        if (task := self.running.get(request)) is not None:
            # In the loop's next pass the task has begun, and will report its own end.
            task.get_loop().call_soon(task.cancel)

    def _load(self, module: str, name: str) -> Signature:
        with self._setting_up:
            self._source.import_entry()
            found = importlib.import_module(module)
        effect: Signature | None = vars(found).get(EFFECTS, {}).get(name)
        if effect is None:
            raise UsageError(
                f"The effect {name} is not defined when {found.__name__} is imported. "
                "Define it at the top level of its module."
            )
        self._effects[module, name] = effect
        return effect

    def _event_loop(self) -> asyncio.AbstractEventLoop:
        with self._setting_up:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=self._loop.run_forever, daemon=True).start()
            return self._loop
