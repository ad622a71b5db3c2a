"""The files that `chidori init --lang ts` writes."""

from pathlib import Path

DECLARATIONS = Path(__file__).with_name("chidori.d.ts")
_TEMPLATES = Path(__file__).with_name("templates")


def files_of(template: str) -> dict[str, bytes]:
    paths = [_TEMPLATES / template / "agent.ts", DECLARATIONS, _TEMPLATES / "tsconfig.json"]
    return {path.name: path.read_bytes() for path in paths}
