"""Turns a fuzzer's bytes into edits of well-formed input, so that they get past the first check."""

import copy

ODD_VALUES = [
    *(None, True, False, 0, 1, 2, -1, 2**31, 2**63, 10**30, 0.5, -0.5, 1e300),
    *(float("nan"), float("inf"), "", " ", "0", "x", "\0", "\ud800", "é", "../x", "x" * 300),
    *([], [[]], [None], [0, 0], ["x"], {}, {"x": {}}, {"": None}),
]
_TAGS = "text str int float utf8 bytes dict set datetime date time timedelta uuid path decimal"


class Choices:
    """Once the bytes run out, every choice is the first."""

    def __init__(self, data):
        self._data, self._at = data, 0

    def take(self, count):
        self._at += count
        return self._data[self._at - count : self._at]

    def below(self, limit):
        return int.from_bytes(self.take(1 if limit <= 256 else 3)) % limit

    def one_of(self, options):
        return options[self.below(len(options))]

    def several(self, most):
        return range(1 + self.below(most))

    def edit_bytes(self, content, tokens=(b"\n",)):
        for _ in self.several(4):
            at = self.below(len(content) + 1)
            source = self.below(len(content) + 1)
            inserted = self.one_of(
                [
                    lambda: self.one_of(tokens),
                    lambda: b"",
                    lambda: self.take(self.below(8)),
                    lambda: content[source : source + self.below(80)],  # noqa: B023
                ]
            )()
            content = content[:at] + inserted + content[at + self.one_of([0, 0, 1, 2, 9, 60]) :]
        return content

    def edit_tree(self, tree, words=()):
        """Return a copy of JSON data, with a few values changed, moved, added or taken out."""
        tree = copy.deepcopy(tree)
        for _ in self.several(3):
            if not (places := list(_places(tree))):
                break
            holder, key = self.one_of(places)
            other, other_key = self.one_of(places)
            action = self.below(7)
            if action == 0:
                del holder[key]
            elif action == 1:
                holder[key] = copy.deepcopy(other[other_key])
            elif action == 2 and isinstance(holder, list):
                holder.insert(self.below(len(holder)), copy.deepcopy(holder[key]))
            elif action == 2:
                holder[self.one_of([str(other_key), *words])] = self._value(words)
            elif action == 3 and type(holder[key]) is int:
                holder[key] += self.below(7) - 3
            else:
                holder[key] = self._value(words)
        return tree

    def _value(self, words):
        kind = self.below(8)
        if kind == 7:
            return {f"${self.one_of(_TAGS.split())}": self._value(words)}
        if kind == 6:
            return self.take(self.below(16)).decode(errors="replace")
        return copy.deepcopy(self.one_of(words if kind > 3 and words else ODD_VALUES))


def _places(tree):
    for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield tree, key
        if isinstance(item, dict | list):
            yield from _places(item)
