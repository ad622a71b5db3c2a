"""Rebuilds a prompt's whole request from a record that holds only what is new.

A reply that may be continued carries a ``digest`` of the dialogue so far. The next prompt names
it in ``after``, and inherits its messages, system text and tools.
"""

import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

from chidori.errors import UsageError
from chidori.journal import Entry
from chidori.journal.history import History
from chidori.models.provider import Block, Message
from chidori.wire.messages import reply_blocks
from chidori.wire.values import canonical, pack, unpack

_INHERITED = ("system", "tools")


def digest_of(recorded_args: Any, blocks: list[Block]) -> str:
    return hashlib.sha256(canonical([recorded_args, pack(blocks)])).hexdigest()[:12]


class _Turn(NamedTuple):
    args: dict[str, Any]
    messages: list[Message]
    """Those that it added, with the reply."""


class Dialogues:
    def __init__(self, history: History) -> None:
        self._history = history
        self._replies: dict[str, Entry] = {}
        self._turns: dict[str, _Turn] = {}
        self._scanned = 0

    def expand(self, args: dict[str, Any], restore: Callable[[Entry], Entry]) -> dict[str, Any]:
        """Return a prompt's unpacked arguments with all of its messages."""
        whole, groups = dict(args), [_new_messages(args)]
        while "after" in args:
            args, messages = self._turns.get(args["after"]) or self._load(args["after"], restore)
            groups.append(messages)
            for name in _INHERITED:
                if name in args:
                    whole.setdefault(name, args[name])
        return whole | {"messages": [message for group in reversed(groups) for message in group]}

    def _load(self, digest: str, restore: Callable[[Entry], Entry]) -> _Turn:
        history = self._history
        for entry in history.entries[self._scanned :]:
            reply = entry.get("value") if entry["e"] in ("result", "override") else None
            if (
                isinstance(reply, dict)
                and "digest" in reply
                and history.find(entry["seq"]).entry["function"] == "prompt"
            ):
                self._replies[reply["digest"]] = entry
        self._scanned = len(history.entries)
        if (result := self._replies.pop(digest, None)) is None:
            raise UsageError("This prompt continues a dialogue that is not in this run's journal.")
        call = history.find(result["seq"])
        args = unpack(restore(call.entry)["args"]) | unpack(
            restore(call.override or {}).get("args", {})
        )
        said: Message = {
            "role": "assistant",
            "content": reply_blocks(unpack(restore(result)["value"])),
        }
        turn = self._turns[digest] = _Turn(args, [*_new_messages(args), said])
        return turn


def _new_messages(args: dict[str, Any]) -> list[Message]:
    said = [{"role": "user", "content": args["text"]}] if "text" in args else []
    return [
        {"role": message["role"], "content": _blocks(message["content"])}
        for message in (*args.get("messages", ()), *said)
    ]


def _blocks(content: str | list[Block]) -> list[Block]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content
