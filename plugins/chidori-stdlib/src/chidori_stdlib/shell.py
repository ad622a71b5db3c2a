"""The `shell` call: one allowed program, run without a shell."""

import asyncio
import contextlib
import errno
import math
import os
import signal
import subprocess
from pathlib import Path
from typing import Any

from chidori import PolicyDenied, UsageError
from chidori.plugin import Call, Gate, HostFunction, unpack
from chidori_stdlib import confinement
from chidori_stdlib.arguments import expect
from chidori_stdlib.workspace import root_of

DEFAULT_TIMEOUT_MS = 5000
MAX_OUTPUT_BYTES = 1_000_000
"""Of each stream."""

_DRAIN_SECONDS = 1
"""After the command's end. A process that it leaves behind may hold the pipes open for ever."""


class Output(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self.streams = {1: bytearray(), 2: bytearray()}
        self.truncated = False
        self.exited = asyncio.Event()
        self.closed = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        room = MAX_OUTPUT_BYTES - len(self.streams[fd])
        self.streams[fd] += data[:room]
        self.truncated |= len(data) > room

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()


async def _within(seconds: float, event: asyncio.Event) -> bool:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
    return event.is_set()


def _word(what: str, value: Any) -> str:
    word = expect(what, value, str)
    if "\0" in word:
        raise UsageError(f"{what} cannot hold a NUL character. Remove it.")
    return word


def _command_line(call: Call) -> tuple[str, list[str]]:
    args = expect("The `args` of shell", call.args.get("args"), list, [])
    command = _word("The command of shell", call.args.get("command"))
    return command, [_word("Each of the `args` of shell", arg) for arg in args]


def _environment(call: Call) -> dict[str, str]:
    given = unpack(call.hints["env"]) if "env" in call.hints else call.args.get("env")
    env = expect("The `env` of shell", given, dict, {})
    for name, value in env.items():
        if not _word("A name in `env`", name) or "=" in name:
            raise UsageError("A name in `env` cannot be empty or hold `=`. Pass {name: value}.")
        if name.startswith(("LD_", "DYLD_")):
            raise UsageError(
                f"shell does not pass {name}, which could make an allowed command run other "
                "code. Set it in a script, and allow that script."
            )
        _word(f"The value of {name} in `env`", value)
    return env


def _seconds(call: Call) -> float:
    given = call.args.get("timeout_ms")
    timeout = DEFAULT_TIMEOUT_MS if given is None else given
    if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
        raise UsageError("The timeout of shell must be a finite number above zero.")
    return timeout / 1000


def _locate(command: str, root: Path, cwd: str, search_path: str) -> str:
    """The call's own `cwd` and `env` have no say in which program an allowed name means."""
    confinement.require_folder(root, cwd)
    import shutil  # Rarely needed, and slow to import.

    program = shutil.which(str(root / command) if "/" in command else command, path=search_path)
    if program is None:
        raise FileNotFoundError(
            f"There is no executable {command!r}. Check PATH and the file's permissions. "
            "The command is one program; its arguments go in `args`."
        )
    return os.path.abspath(program)


def _gate(call: Call) -> Gate:
    command, args = _command_line(call)
    listed = call.run.services.settings.get("CHIDORI_SHELL_ALLOW") or ""
    if not {command, "*"} & ({name.strip() for name in listed.split(",")} - {""}):
        raise PolicyDenied(
            f"policy: `shell` denied ({command!r} is not in CHIDORI_SHELL_ALLOW; add it to that "
            "comma-separated list)"
        )
    return Gate("shell", {"command": command, "args": args}, preapproved=True)


async def _perform(call: Call) -> dict[str, Any]:
    command, args = _command_line(call)
    env, seconds, root = _environment(call), _seconds(call), root_of(call)
    cwd = confinement.confined(call.args.get("cwd") or "", may_be_root=True)
    search_path = call.run.services.settings.get("PATH") or os.defpath
    program = await asyncio.to_thread(_locate, command, root, cwd, search_path)
    try:
        process, output = await asyncio.get_running_loop().subprocess_exec(
            Output,
            program,
            *args,
            stdin=subprocess.DEVNULL,
            cwd=root / cwd,
            env=env,
            start_new_session=True,
        )
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOEXEC):
            raise
        raise type(error)(
            f"{command!r} exists but cannot be started. A script's first line must be `#!` and "
            "an installed interpreter, with no byte order mark and no Windows line ending."
        ) from None
    ended = False
    with contextlib.closing(process):
        try:
            ended = await _within(seconds, output.exited)
        finally:
            if not ended:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.get_pid(), signal.SIGKILL)
            await _within(_DRAIN_SECONDS, output.closed)
    code = process.get_returncode() or 0
    return {
        "stdout": output.streams[1].decode(errors="replace"),
        "stderr": output.streams[2].decode(errors="replace"),
        # Death by a signal is given as a shell gives it, since -1 means a timeout.
        "exit_code": (code if code >= 0 else 128 - code) if ended else -1,
        "timed_out": not ended,
        **({"truncated": True} if output.truncated else {}),
    }


FUNCTIONS = [HostFunction("shell", _perform, gate=_gate, repeatable=False)]
