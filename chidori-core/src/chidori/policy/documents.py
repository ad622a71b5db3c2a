"""Reads a policy document strictly: a rule that is silently ignored protects nothing."""

import difflib
from collections.abc import Collection
from typing import Any, TypedDict

from chidori.errors import ConfigError
from chidori.policy import urls
from chidori.typed_json import parse_json
from chidori.wire.values import MAX_DEPTH, pack

DECISIONS = ("always_allow", "ask_before", "never_allow")


class Policy(TypedDict):
    name: str
    rules: list[dict[str, Any]]
    default: str
    default_reason: str


def parse_policy(text: str | bytes, origin: str, fallback: Policy) -> Policy:
    """With no ``default`` of its own, the document leaves unmatched calls to *fallback*."""
    document = parse_json(text, origin)
    try:
        _require_recordable(document)
        fields = _fields(document, "the policy", ("rules", "default", "default_reason", "$schema"))
        listed = fields.get("rules", [])
        if not isinstance(listed, list):
            raise ValueError("`rules` must be a list")
        rules = [_rule(rule, f"rule {number}") for number, rule in enumerate(listed, 1)]
        reason = _text(fields, "default_reason", "the policy")
        if "default" in fields:
            default = _decision(fields["default"], "`default`")
            reason = reason or "no rule of the policy allows it"
        else:
            rules, default = rules + fallback["rules"], fallback["default"]
            reason = reason or fallback["default_reason"]
    except ValueError as error:
        stop = "" if str(error).endswith("?") else "."
        raise ConfigError(f"The policy in {origin} is invalid: {error}{stop}") from None
    return {"name": "custom", "rules": rules, "default": default, "default_reason": reason}


def _require_recordable(value: Any, depth: int = 0) -> None:
    """A run keeps its policy in its journal, and must find the same one there."""
    if depth > MAX_DEPTH:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
    if isinstance(value, dict) and "$text" in value:
        raise ValueError("the key '$text' is reserved")
    if isinstance(value, dict | list):
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            _require_recordable(item, depth + 1)
    elif isinstance(pack(value), dict):
        raise ValueError(
            f"{value!r:.40} cannot be recorded; use whole characters, and finite numbers "
            "that fit in 64 bits"
        )


def _rule(rule: Any, where: str) -> dict[str, Any]:
    fields = _fields(rule, where, ("target", "decision", "match_args", "reason"))
    if not (target := _text(fields, "target", where)):
        raise ValueError(f'{where} needs a `target`, such as "http", "tool:refund" or "*"')
    kind, colon, name = target.partition(":")
    if "*" in target and target != "*":
        raise ValueError(f'{where} has the target {target!r}, but "*" works only by itself')
    if kind.lower() == "tool" and not name.strip():
        raise ValueError(f'{where} must name its tool, as in "tool:refund"')
    match = fields.get("match_args", {})
    if not isinstance(match, dict):
        raise ValueError(f"`match_args` of {where} must be an object")
    if "url_prefix" in match and urls.parse(match["url_prefix"]) is None:
        raise ValueError(
            f'`url_prefix` of {where} must be a URL, such as "https://example.com/api"'
        )
    return {
        # Only a tool's name is the user's own, and so sensitive to letter case.
        "target": kind.lower() + colon + (name.strip() if kind.lower() == "tool" else name.lower()),
        "decision": _decision(fields.get("decision", "always_allow"), f"`decision` of {where}"),
        "match_args": match,
        "reason": _text(fields, "reason", where),
    }


def _fields(value: Any, where: str, known: Collection[str]) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{where} must be a JSON object")
    for key in value:
        if key not in known:
            raise ValueError(f"{where} has the unknown key {key!r}; {_suggest(key, known)}")
    return {key: item for key, item in value.items() if item is not None or key == "decision"}


def _text(fields: dict[str, Any], key: str, where: str) -> str:
    if not isinstance(value := fields.get(key, ""), str):
        raise ValueError(f"`{key}` of {where} must be a string")
    return value.strip()


def _decision(value: Any, where: str) -> str:
    word = str(value).strip().lower()
    if word not in DECISIONS:
        raise ValueError(f"{where} is {value!r}; use one of {', '.join(DECISIONS)}")
    return word


def _suggest(word: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(word.lower(), known, 1)
    return f"did you mean {close[0]!r}?" if close else f"use {', '.join(known)}"
