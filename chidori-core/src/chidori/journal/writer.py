"""Turns entries into the bytes that a store appends."""

import orjson

from chidori.errors import ValueRefused
from chidori.journal import Entry, growth, lines, sharing
from chidori.journal.history import History
from chidori.journal.secrets import Redactor


class Writer:
    """Every entry passes through here, so none escapes redaction, and `history` stays current."""

    def __init__(
        self, history: History, redactor: Redactor, so_far: lines.Parsed | None = None
    ) -> None:
        self.history = history
        self.redactor = redactor
        self._crc = so_far.crc if so_far else 0
        self._earlier_texts = so_far.texts if so_far else []
        self._lines: list[bytes] = []
        self._sharer: sharing.Sharer | None = None

    def append(self, entry: Entry) -> None:
        history = self.history
        try:
            body = orjson.dumps(entry)
        except orjson.JSONEncodeError as error:
            raise ValueRefused(f"A name or reason cannot be recorded: {error}.") from None
        if self.redactor.may_be_in(body):
            entry = self.redactor.redact(entry)
            body = orjson.dumps(entry)
        if entry["e"] in _GROWING and "scope" not in entry:
            key = _GROWING[entry["e"]]
            earlier = history.input_entry if key == "input" else history.output_entry
            if (shorter := growth.shorten(entry, key, earlier)) is not entry:
                entry, body = shorter, orjson.dumps(shorter)
        if len(body) > sharing.MIN_LENGTH and sharing.long_strings(entry):
            if self._sharer is None:
                self._sharer = sharing.Sharer(self._earlier_texts)
            if (shrunk := self._sharer.shrink(entry, len(history.entries))) is not entry:
                body = orjson.dumps(shrunk)
        history.apply(entry)
        line, self._crc = lines.seal(body, self._crc)
        self._lines.append(line)

    def amend(self, terms: Entry) -> None:
        """Record those of the run's terms, such as its model, that have changed."""
        if changed := {k: v for k, v in terms.items() if self.history.terms.get(k) != v}:
            self.append({"e": "amend", **changed})

    def take(self) -> bytes:
        """Return the lines appended since the last call."""
        data = b"".join(self._lines)
        self._lines.clear()
        return data


_GROWING = {"end": "output", "rewind": "input"}
