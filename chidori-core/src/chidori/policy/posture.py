"""The policies that a run is under, and where they come from."""

import enum
from pathlib import Path
from typing import Any

import attrs

from chidori.errors import ConfigError
from chidori.policy.documents import Policy, parse_policy
from chidori.settings import Settings


class Decision(enum.IntEnum):
    """Ordered from the most permissive to the strictest."""

    ALLOW = 0
    ASK = 1
    DENY = 2


@attrs.frozen
class Verdict:
    decision: Decision
    reason: str = ""


@attrs.frozen
class Posture:
    policies: tuple[Policy, ...]
    """Each judges every call, and the strictest verdict wins."""

    @property
    def untrusted(self) -> bool:
        return any(policy["name"] == "untrusted" for policy in self.policies)

    def isolates(self, settings: Settings) -> bool:
        """Return whether the kernel confines the agent's code."""
        return self.untrusted if settings.isolate is None else settings.isolate

    def tightened(self, other: Posture) -> Posture:
        return Posture((*self.policies, *(p for p in other.policies if p not in self.policies)))

    def to_json(self) -> list[Any]:
        return [p["name"] if p == PROFILES.get(p["name"]) else p for p in self.policies]

    @classmethod
    def from_json(cls, policies: list[Any]) -> Posture:
        return cls(tuple(PROFILES[p] if isinstance(p, str) else p for p in policies))


_READ_ONLY: list[dict[str, Any]] = [
    {"target": f"workspace:{action}", "decision": "always_allow"}
    for action in ("list", "read", "manifest")
]
PROFILES: dict[str, Policy] = {
    "trusted": {"name": "trusted", "rules": [], "default": "always_allow", "default_reason": ""},
    "supervised": {
        "name": "supervised",
        "rules": _READ_ONLY,
        "default": "ask_before",
        "default_reason": "the supervised profile asks before any side effect",
    },
    "untrusted": {
        "name": "untrusted",
        "rules": _READ_ONLY,
        "default": "never_allow",
        "default_reason": "the untrusted profile allows no side effect",
    },
}


class PostureChoice:
    """What an engine's caller and environment ask for. Reading it checks every setting."""

    def __init__(self, settings: Settings, flag: str | None, *, serving: bool = False) -> None:
        own = _profile(flag or ("untrusted" if serving else "supervised"), "policy")
        configured = _configured(settings, own)
        self._explicit = flag is not None and not serving
        self._configured = configured is not None or serving
        self.for_new_run = Posture((own if flag == "untrusted" else configured or own,))

    def with_overlay(self, profile: str | None) -> Posture:
        overlay = () if profile is None else (_profile(profile, "The policy profile"),)
        return self.for_new_run.tightened(Posture(overlay))

    def for_resumed_run(self, recorded: Posture) -> Posture:
        """A run keeps its posture. A flag replaces it; a server or a variable only tightens it."""
        if self._explicit:
            return self.for_new_run
        return recorded.tightened(self.for_new_run) if self._configured else recorded


def _profile(name: str, origin: str) -> Policy:
    if name.lower() not in PROFILES:
        raise ConfigError(f"{origin} is {name!r}. Use one of: {', '.join(PROFILES)}.")
    return PROFILES[name.lower()]


def _configured(settings: Settings, fallback: Policy) -> Policy | None:
    if path := settings.get("CHIDORI_POLICY_FILE"):
        try:
            return parse_policy(Path(path).expanduser().read_bytes(), path, fallback)
        except OSError as error:
            raise ConfigError(
                f"CHIDORI_POLICY_FILE names {path}, which cannot be read: {error.strerror}."
            ) from None
    if text := settings.get("CHIDORI_POLICY"):
        return parse_policy(text, "CHIDORI_POLICY", fallback)
    if name := settings.get("CHIDORI_POLICY_PROFILE"):
        return _profile(name, "CHIDORI_POLICY_PROFILE")
    return None
