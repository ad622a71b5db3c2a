"""The process that workers and executors are forked from, so that they start at once.

For each child the engine sends one byte, its role, with descriptors attached: the child's
connection, and others that depend on the role.
"""

import contextlib
import faulthandler
import functools
import gc
import importlib
import os
import signal
import socket
import sys
import traceback
from collections.abc import Callable, Sequence

from chidori.wire.messages import EXECUTOR, TEMPLATE, WORKER
from chidori.worker import executor, serve
from chidori.worker.connection import Connection

_MAX_DESCRIPTORS = 3


def main() -> None:
    descriptor, users_hash_seed = sys.argv[1:]
    # The constant seed is for this process, not for the programs that effects start.
    del os.environ["PYTHONHASHSEED"]
    if users_hash_seed:
        os.environ["PYTHONHASHSEED"] = users_hash_seed
    del sys.argv[1:]
    # Ctrl-C reaches the whole process group, and the engine decides what it means.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    _Template(int(descriptor), patched=False).serve(spares=[WORKER, EXECUTOR])
    os._exit(0)


class _Template:
    def __init__(self, descriptor: int, *, patched: bool) -> None:
        self._requests = socket.socket(fileno=descriptor)
        self._patched = patched
        self._children: dict[int, bytes] = {}
        self._spares: dict[bytes, socket.socket] = {}
        """Children that were forked before they were asked for, and wait for descriptors."""

    def serve(self, spares: Sequence[bytes] = ()) -> None:
        gc.freeze()
        gc.enable()
        for role in spares:
            self._spares[role], theirs = socket.socketpair()
            with theirs:
                self._fork(role, functools.partial(_descriptors_from, theirs))
        while True:
            role, descriptors, _, _ = socket.recv_fds(self._requests, 1, _MAX_DESCRIPTORS)
            if not role:
                break
            # A child is reaped only here, so its id cannot have passed to another process below.
            while self._children and (ended := os.waitpid(-1, os.WNOHANG)[0]):
                self._children.pop(ended, None)
            if not self._give_to_spare(role, descriptors):
                self._fork(role, descriptors.copy)
            for each in descriptors:
                os.close(each)
        self._close_spares()
        for pid, role in self._children.items():
            # The others see the engine go. An agent in an endless loop would not.
            if role == WORKER:
                os.kill(pid, signal.SIGKILL)
        for pid in self._children:
            os.waitpid(pid, 0)
        self._requests.close()

    def _give_to_spare(self, role: bytes, descriptors: list[int]) -> bool:
        if role in self._spares:
            with self._spares.pop(role) as spare, contextlib.suppress(ConnectionError):
                socket.send_fds(spare, [role], descriptors)
                return True
        return False

    def _close_spares(self) -> None:
        for spare in self._spares.values():
            spare.close()

    def _fork(self, role: bytes, get_descriptors: Callable[[], list[int]]) -> None:
        if pid := os.fork():
            self._children[pid] = role
            return
        try:
            self._requests.close()
            self._close_spares()
            if role != EXECUTOR and not self._patched:
                serve.patch_world()
            if descriptors := get_descriptors():
                _become(role, *descriptors)
        except BaseException:
            traceback.print_exc(file=sys.__stderr__)
        finally:
            os._exit(0)


def _descriptors_from(template: socket.socket) -> list[int]:
    with template:
        return socket.recv_fds(template, 1, _MAX_DESCRIPTORS)[1]


def _become(role: bytes, descriptor: int, second: int, tally: int | None = None) -> None:
    os.set_inheritable(second, False)
    engine = Connection(descriptor)
    if (options := engine.receive_one()) is None:
        return
    if role == WORKER:
        faulthandler.enable(second)
        faulthandler.register(signal.SIGTERM, second, chain=True)
        engine.send(["pid", os.getpid()])
        serve.serve(engine, options, tally)
    elif role == TEMPLATE:
        _import_all(options["imports"])
        _Template(second, patched=True).serve()
    else:
        os.setsid()
        _import_all(options["imports"])
        executor.serve(second, options)


def _import_all(modules: list[str]) -> None:
    for name in modules:
        # A failure happens again at the agent's own import, where it has a line to show.
        with contextlib.suppress(Exception):
            importlib.import_module(name)
