"""However its bytes are split, a stream gives the events that the standard's algorithm does."""

import re

from chidori_http.streaming.sse import EventReader, EventTooLarge

TOKENS = [
    *(b"\n", b"\r", b"\r\n", b"\n\n", b"data:", b"data", b"event:", b"id:", b":", b" ", b"x"),
    *(b"\xef\xbb\xbf", "é".encode(), "\u2028".encode(), b"\xe2\x80", b"\x0b", b"\x85", b"\0"),
]


def check(choices):
    limit = choices.one_of([10**6, 10**6, 12])
    sizes = [choices.below(6) for _ in range(7)] + [1]
    stream = b"".join(
        choices.one_of(TOKENS) if choices.below(8) < 7 else choices.take(3)
        for _ in choices.several(100)
    )
    chunks, rest = [], stream
    while rest:
        size = sizes[len(chunks) % len(sizes)]
        chunks.append(rest[:size])
        rest = rest[size:]

    events = read(chunks, limit)

    assert events == read([stream], limit)
    assert events == by_the_standard(stream) or (events is None and len(stream) > limit)


def read(chunks, limit):
    reader = EventReader(limit)
    try:
        return [event for chunk in chunks for event in reader.feed(chunk)]
    except EventTooLarge:
        return None


def by_the_standard(stream):
    events, kind, data = [], "", []
    for line in re.split("\r\n|\r|\n", stream.decode("utf-8-sig", "replace"))[:-1]:
        field, _, value = line.partition(":")
        if not line:
            events += [(kind or "message", "\n".join(data))] if data else []
            kind, data = "", []
        elif field == "event":
            kind = value.removeprefix(" ")
        elif field == "data":
            data.append(value.removeprefix(" "))
    return events
