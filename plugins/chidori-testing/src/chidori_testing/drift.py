"""Shows how a replay differs from its recording, as a diff."""

import contextlib
import difflib
import json
from typing import Any

from chidori import Divergence


def describe(divergence: Divergence) -> str:
    if divergence.kind not in ("changed_call", "changed_output"):
        return str(divergence)
    then, now = _lines(divergence.recorded), _lines(divergence.actual)
    if then == now:
        # They differ in the spacing or the order of JSON, which parsing hides.
        return str(divergence)
    diff = difflib.unified_diff(
        then,
        now,
        _label("recorded", divergence.recorded),
        _label("now", divergence.actual),
        lineterm="",
    )
    return "\n".join([str(divergence).partition("\n")[0], *diff])


def _label(when: str, side: Any) -> str:
    return f"{when} ({side['site']})" if isinstance(side, dict) and side.get("site") else when


def _lines(side: Any) -> list[str]:
    if isinstance(side, dict):
        side = {side["function"]: side["args"]}
    elif isinstance(side, str):
        # An output is given as JSON, and a failure as plain text.
        with contextlib.suppress(ValueError):
            side = json.loads(side)
    text = json.dumps(_opened(side), indent=2, sort_keys=True, ensure_ascii=False)
    # A long prompt is compared line by line.
    return text.replace("\\n", "\\n\n").splitlines()


def _opened(value: Any) -> Any:
    """Parse the JSON that strings hold, such as a request's body."""
    if isinstance(value, dict):
        return {name: _opened(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_opened(item) for item in value]
    if isinstance(value, str) and value.startswith(("{", "[")):
        with contextlib.suppress(ValueError):
            return _opened(json.loads(value))
    return value
