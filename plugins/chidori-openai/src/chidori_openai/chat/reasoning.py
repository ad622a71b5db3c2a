"""Collects a model's reasoning in a block from which a later request can send it back unchanged.

Beside ``text`` and ``provider``, the block may hold:

- ``text_fields``: the fields of the message that carried ``text``
- ``fields``: other fields of the message, as they came
- ``call_extras``: the ``extra_content`` of tool calls, by id
"""

from typing import Any

from chidori.plugin import Block

_TEXT_FIELDS = ("reasoning_content", "reasoning")
_GROWING_FIELD = {"reasoning.text": "text", "reasoning.summary": "summary"}


class Reasoning:
    def __init__(self, provider: str) -> None:
        self._provider = provider
        self._pieces: dict[str, list[str]] = {}
        self._details: list[list[dict[str, Any]]] = []
        self._extra_content: Any = None

    def take(self, message: dict[str, Any], *, whole: bool) -> None:
        for field in _TEXT_FIELDS:
            # An empty one counts: DeepSeek rejects a tool turn that comes back without the field.
            if isinstance(piece := message.get(field), str):
                self._pieces.setdefault(field, []).append(piece)
        for fragment in message.get("reasoning_details") or ():
            if not whole and self._details and _continues(self._details[-1][-1], fragment):
                self._details[-1].append(fragment)
            else:
                self._details.append([fragment])
        self._extra_content = message.get("extra_content") or self._extra_content

    def blocks(self, call_extras: dict[str, Any]) -> list[Block]:
        texts = {field: "".join(pieces) for field, pieces in self._pieces.items()}
        text = max(texts.values(), key=len, default="")
        fields = {
            "reasoning_details": [_joined(fragments) for fragments in self._details],
            "extra_content": self._extra_content,
        }
        kept = _filled(
            {
                "text_fields": [field for field in texts if texts[field] == text],
                "fields": _filled(fields),
                "call_extras": call_extras,
            }
        )
        block = {"type": "reasoning", "provider": self._provider, "text": text, **kept}
        return [block] if kept else []


def _filled(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}


def _continues(last: dict[str, Any], fragment: dict[str, Any]) -> bool:
    """A signature covers a whole thought and ends it. An encrypted detail always comes whole."""
    return (
        fragment.get("type") in _GROWING_FIELD
        and all(last.get(name) == fragment.get(name) for name in ("type", "index"))
        and not last.get("signature")
    )


def _joined(fragments: list[dict[str, Any]]) -> dict[str, Any]:
    detail = dict(fragments[0])
    if len(fragments) > 1:
        for fragment in fragments[1:]:
            detail |= _filled(fragment)
        field = _GROWING_FIELD[detail["type"]]
        detail[field] = "".join(fragment.get(field) or "" for fragment in fragments)
    return detail
