"""The ids of all the mail that a name's earlier generations have read.

They are kept as digests in a tree of small documents. New ones join the root. A full document hands
its commonest next digit's digests to the child for that digit, so a digest is always on the path
that it spells. Sixteen times the mail adds one document to a path.
"""

import collections
import hashlib
import json
from collections.abc import Iterable

from chidori.plugin import Store, json_text

_KIND = "read-mail"
_PER_DOCUMENT = 512


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:20]


class ReadMail:
    def __init__(self, store: Store, name: str) -> None:
        self._store = store
        self._root = f"{_KIND}/{digest(name)}-"

    async def has(self, mail_id: str) -> bool:
        wanted, path = digest(mail_id), ""
        while (stored := await self._store.get_document(self._root + path)) is not None:
            if f'"{wanted}"'.encode() in stored:
                return True
            path = wanted[: len(path) + 1]
        return False

    async def add(self, mail_ids: Iterable[str]) -> None:
        await self._add("", set(map(digest, mail_ids)))

    async def _add(self, path: str, digests: set[str]) -> None:
        while True:
            stored = await self._store.get_document(self._root + path)
            known = set(json.loads(stored or b"[]"))
            if digests <= known:
                return
            kept = known | digests
            # Children are written first, so that neither a crash nor a reader misses a digest.
            while len(kept) > _PER_DOCUMENT:
                ((child, _),) = collections.Counter(d[: len(path) + 1] for d in kept).most_common(1)
                handed = {each for each in kept if each.startswith(child)}
                await self._add(child, handed)
                kept -= handed
            content = json_text(sorted(kept)).encode()
            if await self._store.swap_document(self._root + path, stored, content):
                return
