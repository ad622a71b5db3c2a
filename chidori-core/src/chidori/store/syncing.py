"""Makes journals durable: at once for a run on its own, and in batches when there are many."""

import asyncio
import queue
import threading
import time
from typing import NamedTuple

from chidori.store import disk

_QUICK_SECONDS = 0.002
_LARGE_BATCH = 4
_RETRY_WHOLE_DISK_AFTER = 200
"""Batches, once syncing the whole disk has proved slower than syncing files one by one."""


class Request(NamedTuple):
    descriptor: int
    path: str
    new_folders: list[str]
    done: asyncio.Future[None]


class Syncer:
    def __init__(self) -> None:
        self._waiting: list[Request] = []
        self._batches: queue.SimpleQueue[list[Request] | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._busy = False
        self._last_path = ""
        self._seconds_per_file = _QUICK_SECONDS / 10
        self._avoid_whole_disk = 0

    def sync(
        self, descriptor: int, path: str, new_folders: list[str]
    ) -> asyncio.Future[None] | None:
        """Return None if the file is durable now, else a future."""
        alone, self._last_path = self._last_path == path and not self._busy, path
        # Handing over to a thread costs as much as a quick sync does. It pays off when other runs
        # can use the loop meanwhile, or when the disk is slow.
        if alone and self._seconds_per_file < _QUICK_SECONDS:
            with disk.explaining("sync", path):
                self._sync_one(descriptor, new_folders)
            return None
        loop = asyncio.get_running_loop()
        self._waiting.append(
            request := Request(descriptor, path, new_folders, loop.create_future())
        )
        if not self._busy:
            self._busy = True
            loop.call_soon(self._hand_over)
        return request.done

    def close(self) -> None:
        self._batches.put(None)

    def _hand_over(self) -> None:
        if self._thread is None:
            self._thread = threading.Thread(target=self._work, name="chidori-sync", daemon=True)
            self._thread.start()
        batch, self._waiting = self._waiting, []
        self._batches.put(batch)

    def _work(self) -> None:
        while (batch := self._batches.get()) is not None:
            errors = self._sync_batch(batch)
            try:
                batch[0].done.get_loop().call_soon_threadsafe(self._finish, batch, errors)
            except RuntimeError:  # The loop was closed without closing the engine.
                return

    def _finish(self, batch: list[Request], errors: dict[str, OSError]) -> None:
        for request in batch:
            if request.path in errors:
                request.done.set_exception(
                    disk.store_error("sync", request.path, errors[request.path])
                )
            else:
                request.done.set_result(None)
        if self._waiting:
            self._hand_over()
        else:
            self._busy = False

    def _sync_batch(self, batch: list[Request]) -> dict[str, OSError]:
        self._avoid_whole_disk -= 1
        if len(batch) >= _LARGE_BATCH and self._avoid_whole_disk < 0:
            began = time.monotonic()
            # One flush serves every file, but also waits for what other programs have written.
            try:
                synced = disk.sync_filesystem(batch[0].descriptor)
            except OSError as error:
                return {request.path: error for request in batch}
            if time.monotonic() - began > max(0.02, 4 * len(batch) * self._seconds_per_file):
                self._avoid_whole_disk = _RETRY_WHOLE_DISK_AFTER
            if synced:
                return {}
        errors = {}
        for request in batch:
            try:
                self._sync_one(request.descriptor, request.new_folders)
            except OSError as error:
                errors[request.path] = error
        return errors

    def _sync_one(self, descriptor: int, new_folders: list[str]) -> None:
        began = time.monotonic()
        disk.sync_file(descriptor)
        self._seconds_per_file = time.monotonic() - began
        for folder in new_folders:
            disk.sync_folder(folder)
