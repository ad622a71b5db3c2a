"""Judges a call by a posture's rules."""

import unicodedata
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from chidori.hookspecs import hookimpl
from chidori.policy import urls
from chidori.policy.documents import DECISIONS, Policy
from chidori.policy.posture import Decision, Posture, Verdict

if TYPE_CHECKING:
    from chidori.host import Gate

_ALLOW = Verdict(Decision.ALLOW)


@hookimpl
def chidori_policy(gate: Gate, posture: Posture) -> Verdict:
    strictest = _ALLOW
    for policy in posture.policies:
        word, reason = _first_match(policy, gate)
        if word != "always_allow" and DECISIONS.index(word) > strictest.decision:
            strictest = Verdict(Decision(DECISIONS.index(word)), reason)
    return strictest


def _first_match(policy: Policy, gate: Gate) -> tuple[str, str]:
    for rule in policy["rules"]:
        if rule["target"] in (gate.target, "*"):
            allows = rule["decision"] == "always_allow"
            if _fits(rule.get("match_args", {}), gate.args, allows):
                return rule["decision"], rule.get("reason") or "a rule of the policy says so"
    return policy["default"], policy["default_reason"]


def _fits(pattern: Any, value: Any, allows: bool) -> bool:
    """A rule that allows fits narrowly, and one that asks or denies fits widely."""
    if isinstance(pattern, dict):
        return isinstance(value, Mapping) and all(
            _field_fits(name, expected, value, allows) for name, expected in pattern.items()
        )
    if isinstance(pattern, str) and isinstance(value, str) and not allows:
        return pattern.casefold() in value.casefold() or _folded(pattern) in _folded(value)
    return bool(pattern == value) and isinstance(pattern, bool) == isinstance(value, bool)


def _folded(text: str) -> str:
    """An accent may be one character with its letter or a second one, as in macOS file names."""
    return unicodedata.normalize("NFKC", text).casefold()


def _field_fits(name: str, expected: Any, fields: Mapping[str, Any], allows: bool) -> bool:
    if name in ("url", "url_prefix") and isinstance(expected, str) and "url" in fields:
        url = urls.parse(fields["url"])
        if url is None:
            return not allows or fields["url"] == expected
        if urls.is_named_by(url, expected):
            return True
        return (
            name == "url"
            and not allows
            and any(_fits(expected, spelling, allows) for spelling in (fields["url"], str(url)))
        )
    if name == "method" and isinstance(expected, str) and "url" in fields:
        expected = expected.upper()
    return name in fields and _fits(expected, fields[name], allows)
