"""Changes to a workspace, and the record of them.

Each function here runs under the manifest's lock, so a file and its record change together.
"""

import datetime
import hashlib
import itertools
import os
import time
from pathlib import Path
from typing import Any

from chidori import UsageError
from chidori_stdlib import confinement
from chidori_stdlib.tables import Table, damaged

LOCATION = ".chidori/workspace/manifest.json"
MAX_LISTED = 100_000

Entry = dict[str, Any]
Listing = list[tuple[str, os.stat_result]]


def write(
    table: Table, root: Path, path: str, content: bytes, language: str | None, key: str
) -> Entry:
    earlier = _record(table, path)
    written = confinement.write_file(root, path, content)
    # A write that is made again after a crash is still one attempt.
    attempt = earlier.get("attempt", 0) + (earlier.get("key") != key)
    entry = _entry(path, written) | {
        "sha256": hashlib.sha256(content).hexdigest(),
        "language": language,
        "attempt": attempt,
    }
    table.change({path: {"entry": entry, "attempt": attempt, "key": key, "stamp": _stamp(written)}})
    return entry


def delete(table: Table, root: Path, path: str, reason: str | None) -> None:
    earlier = _record(table, path)
    if confinement.delete_file(root, path) or "entry" in earlier:
        deleted = {"path": path, "reason": reason, "deletedAt": _moment(time.time())}
        table.change({path: {"deleted": deleted, "attempt": earlier.get("attempt", 0)}})


def scan(root: Path) -> Listing:
    """Find the workspace's files. This alone needs no lock."""
    files = list(itertools.islice(confinement.walk(root), MAX_LISTED + 1))
    if len(files) > MAX_LISTED:
        raise UsageError(
            f"{root} holds over {MAX_LISTED:,} files, too many to list. "
            "Point CHIDORI_WORKSPACE_ROOT at a smaller folder."
        )
    return sorted(files)


def describe(table: Table, files: Listing) -> list[Entry]:
    """A record counts only while its file is as it was written."""
    entries = []
    for path, found in files:
        record = _record(table, path)
        current = record.get("entry") if record.get("stamp") == _stamp(found) else None
        entries.append(current or _entry(path, found))
    return entries


def summary(table: Table) -> dict[str, Any]:
    records = [(path, _record(table, path)) for path in sorted(table.entries)]
    return {
        "version": 1,
        "files": {path: record["entry"] for path, record in records if "entry" in record},
        "deleted": {path: record["deleted"] for path, record in records if "deleted" in record},
    }


def _record(table: Table, path: str) -> dict[str, Any]:
    record = table.entries.get(path, {})
    if not isinstance(record, dict) or not isinstance(record.get("attempt", 0), int):
        raise damaged(table.path, f"the record of {path!r} is unreadable")
    return record


def _entry(path: str, found: os.stat_result) -> Entry:
    return {
        "path": path,
        "status": "complete",
        "sha256": None,
        "bytes": found.st_size,
        "language": None,
        "attempt": None,
        "updatedAt": _moment(found.st_mtime),
    }


def _stamp(found: os.stat_result) -> list[int]:
    return [found.st_size, found.st_mtime_ns]


def _moment(seconds: float) -> str:
    moment = datetime.datetime.fromtimestamp(seconds, datetime.UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
