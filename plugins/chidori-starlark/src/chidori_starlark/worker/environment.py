"""The variables in CHIDORI_AGENT_ENV."""

import json
import os

_NAME = "CHIDORI_AGENT_ENV"

# The worker journals each variable that a run reads. As variables of their own, the members that
# a run does not ask for stay out of its journal.
for _key, _value in json.loads(os.environ.get(_NAME, "").strip() or "{}").items():
    if "=" not in _key:
        os.environ[f"{_NAME}.{_key}"] = _value if isinstance(_value, str) else json.dumps(_value)


def env(name: str, **_: object) -> str | None:
    return os.environ.get(f"{_NAME}.{name}")
