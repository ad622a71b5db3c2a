"""A confined Deno process, which cannot outlive its engine."""

import asyncio
import os
import socket
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from deno import find_deno_bin

from chidori import ConfigError
from chidori.plugin import Channel, Settings

_MAIN = Path(__file__).with_name("worker") / "main.ts"
_FLAGS = (
    "run -q --no-prompt --no-config --no-lock --no-remote --cached-only "
    "--node-modules-dir=manual --ignore-env"
)
# An agent in an endless loop would never see its socket close. So a shell stands over it, and
# kills it when the shell's own input ends, as it does however the engine goes.
_WARDEN = """
ulimit -c 0; ulimit -d "$0" 2>/dev/null
"$@" <&1 &
exec >&- 2>&-
read _; kill -9 $!; wait
"""
# The heap's limit leaves out buffers. The kernel's covers those, and also Deno's own needs.
_DENO_MEGABYTES = 512
_LAST_WORDS_BYTES = 65536


class Surroundings(NamedTuple):
    """What is fixed when a process starts. Runs that agree on it can use the same spares."""

    package_folders: tuple[Path, ...]
    zone: str | None


class Process:
    def __init__(self, around: Surroundings, settings: Settings, megabytes: int) -> None:
        self.around = around
        self.on_message: Callable[[Any], None] = lambda message: None
        self.on_death: Callable[[str], None] = lambda last_words: None
        readable = ",".join(str(each).replace(",", ",,") for each in around.package_folders)
        command = [
            *("/bin/sh", "-c", _WARDEN, str((megabytes + _DENO_MEGABYTES) * 1024)),
            *(_deno(), *_FLAGS.split(), f"--v8-flags=--max-old-space-size={megabytes}"),
            *([f"--allow-read={readable}"] if readable else []),
            str(_MAIN),
        ]
        caches = {name: settings.get(name) for name in ("HOME", "XDG_CACHE_HOME", "DENO_DIR")}
        env = {"DENO_NO_UPDATE_CHECK": "1", "NO_COLOR": "1", "TZ": around.zone, **caches}
        ours, theirs = socket.socketpair()
        with theirs:
            self._warden = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=theirs.fileno(),
                stderr=subprocess.PIPE,
                cwd=around.package_folders[0].parent if readable else "/",
                env={name: value for name, value in env.items() if value is not None},
                # Ctrl-C is for the engine to interpret.
                start_new_session=True,
            )
        self.channel = Channel(ours, lambda message: self.on_message(message), self._on_close)

    def stop(self) -> None:
        assert self._warden.stdin and self._warden.stderr
        self.channel.close()
        self._warden.stdin.close()
        self._warden.stderr.close()

    async def wait(self) -> None:
        while self._warden.poll() is None:
            await asyncio.sleep(0.002)

    def _on_close(self) -> None:
        assert self._warden.stderr is not None
        last_words = b""
        if not self._warden.stderr.closed:
            os.set_blocking(self._warden.stderr.fileno(), False)
            last_words = self._warden.stderr.read(_LAST_WORDS_BYTES) or b""
        self.stop()
        self.on_death(last_words.decode(errors="replace"))


def _deno() -> str:
    try:
        return str(find_deno_bin())
    except FileNotFoundError as error:
        raise ConfigError(f"Deno is not at {error}. Reinstall the package `deno`.") from None
