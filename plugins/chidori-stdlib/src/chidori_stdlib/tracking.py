"""Notes the files that a result was made from, so that `dev` makes it again when one is saved."""

import os
from collections.abc import Awaitable
from pathlib import Path
from typing import Any

from chidori import ChidoriError
from chidori.plugin import Call, Result


class FilesUsed:
    def __init__(self, call: Call) -> None:
        self._project = call.run.project
        self._names: dict[str, None] = {}

    def add(self, path: Path) -> str:
        """Return its name in the project. A missing file counts, as it may be created."""
        self._names[name := os.path.relpath(path, self._project)] = None
        return name

    async def result_of(self, work: Awaitable[Any]) -> Result:
        try:
            result = Result(await work)
        except (ChidoriError, OSError) as error:
            kind = f"{type(error).__module__}:{type(error).__qualname__}"
            result = Result(error={"type": kind, "message": str(error)})
        return result._replace(notes={"files": list(self._names)} if self._names else None)
