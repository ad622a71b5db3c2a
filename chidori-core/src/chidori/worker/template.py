"""The process that workers and executors are forked from, so that they start at once.

For each child the engine sends one byte, its role, with descriptors attached: the child's
connection, and others that depend on the role.
"""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import importlib
import os
import signal
import socket
import sys
import traceback

from chidori.wire.messages import EXECUTOR, TEMPLATE, WORKER
from chidori.worker import executor, serve
from chidori.worker.connection import Connection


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
    _fork_on_request(int(descriptor), patched=False)
    os._exit(0)


def _fork_on_request(descriptor: int, *, patched: bool) -> None:
    requests = socket.socket(fileno=descriptor)
    children: dict[int, bytes] = {}
    gc.freeze()
    gc.enable()
    while True:
        role, descriptors, _, _ = socket.recv_fds(requests, 1, 3)
        if not role:
            break
        # A child is reaped only here, so its id cannot have passed to another process below.
        while children and (ended := os.waitpid(-1, os.WNOHANG)[0]):
            children.pop(ended, None)
        if pid := os.fork():
            children[pid] = role
            for each in descriptors:
                os.close(each)
        else:
            requests.close()
            _become(role, *descriptors, patched=patched)
    for pid, role in children.items():
        # The others see the engine go. An agent in an endless loop would not.
        if role == WORKER:
            os.kill(pid, signal.SIGKILL)
    for pid in children:
        os.waitpid(pid, 0)


def _become(
    role: bytes, descriptor: int, second: int, tally: int | None = None, *, patched: bool
) -> None:
    try:
        os.set_inheritable(second, False)
        engine = Connection(descriptor)
        if (options := engine.receive_one()) is None:
            return
        if role != EXECUTOR and not patched:
            serve.patch_world()
        if role == WORKER:
            faulthandler.enable(second)
            faulthandler.register(signal.SIGTERM, second, chain=True)
            engine.send(["pid", os.getpid()])
            serve.serve(engine, options, tally)
        elif role == TEMPLATE:
            _import_all(options["imports"])
            _fork_on_request(second, patched=True)
        else:
            os.setsid()
            _import_all(options["imports"])
            executor.serve(second, options)
    except BaseException:
        traceback.print_exc(file=sys.__stderr__)
    finally:
        os._exit(0)


def _import_all(modules: list[str]) -> None:
    for name in modules:
        # A failure happens again at the agent's own import, where it has a line to show.
        with contextlib.suppress(Exception):
            importlib.import_module(name)
