"""Writes a chat's input and output as what a turn added, not as the whole dialogue again.

``more`` stands in for the value: for each list that changed, how many of the earlier value's items
to keep, and the items that follow them.
"""

from typing import Any

import orjson

from chidori.journal import Entry


def shorten(entry: Entry, key: str, earlier: Entry) -> Entry:
    """Return *entry* with its value at *key* given as growth, if that is all it is."""
    new, old = entry.get(key), earlier.get(key)
    if not isinstance(new, dict) or not isinstance(old, dict) or list(new) != list(old):
        return entry
    if "secrets" in entry or "secrets" in earlier:  # Their paths lead into whole values.
        return entry
    more, same = {}, {}
    for name, items in new.items():
        if isinstance(items, list) and isinstance(old[name], list):
            keep = min(len(items), len(old[name]))
            keep = keep if _equal(items[:keep], old[name][:keep]) else 0
            more[name] = [keep, items[keep:]]
        else:
            same[name] = items
    changed = {name: item for name, item in same.items() if not _equal(item, old[name])}
    more |= {name: [None, item] for name, item in changed.items()}
    return {**{name: item for name, item in entry.items() if name != key}, "more": more}


def _equal(first: Any, second: Any) -> bool:
    # Python has 1 == 1.0 == True.
    return orjson.dumps(first) == orjson.dumps(second)


def regrow(entry: Entry, key: str, earlier: Entry) -> bool:
    """Give *entry* its whole value at *key*, if it has one, and return whether it does.

    A value that was itself regrown is taken over from *earlier*, which is superseded. A copy for
    each turn would make reading a long chat quadratic.
    """
    if "more" in entry:
        value = earlier[key]
        if "more" not in earlier:
            value = {k: list(item) if isinstance(item, list) else item for k, item in value.items()}
        else:
            del earlier[key]
        for name, (keep, added) in entry["more"].items():
            if keep is None:
                value[name] = list(added) if isinstance(added, list) else added
            else:
                value[name][keep:] = added
        entry[key] = value
    return key in entry
