"""The default store: ``.chidori/`` beside the agent. A lease is a lock on the journal file."""

import asyncio
import contextlib
import fcntl
import heapq
import os
import re
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote

from chidori.errors import Conflict, RunBusy, RunNotFound, StoreError
from chidori.hookspecs import hookimpl
from chidori.settings import Settings
from chidori.store import disk
from chidori.store.base import Lease, Store
from chidori.store.syncing import Syncer

JOURNAL = "records.jsonl"

_MAIL_CHECK_SECONDS = 0.1
_NOT_DOCUMENTS = ("runs", "mail", "sources", "memory", "workspace")


@hookimpl(trylast=True)
def chidori_store(url: str | None, settings: Settings) -> Store | None:
    return FileStore(settings.dir / ".chidori") if url is None else None


class FileStore(Store):
    def __init__(self, base: Path, runs: Path | None = None) -> None:
        self._base = str(base)
        self._runs = str(runs or base / "runs")
        self._mail = f"{base}/mail"
        self._prepared = False
        self._sources: set[str] = set()
        self._leases: dict[str, FileLease] = {}
        self._mail_check: asyncio.TimerHandle | None = None
        self.syncer = Syncer()

    def __str__(self) -> str:
        return self._runs

    def locate(self, run_id: str) -> str:
        return f"{self._runs}/{run_id}/{JOURNAL}"

    def _prepare(self) -> None:
        if self._prepared:
            return
        with disk.explaining("create", self._base):
            if not os.path.exists(ignore := f"{self._base}/.gitignore"):
                os.makedirs(self._base, 0o700, exist_ok=True)
                os.chmod(self._base, 0o700)
                disk.sync_folder(os.path.dirname(self._base))
                disk.replace_file(ignore, b"*\n", durable=False)
            for folder in (self._runs, self._mail, f"{self._base}/sources"):
                if not os.path.isdir(folder):
                    os.makedirs(folder, 0o700, exist_ok=True)
                    disk.sync_folder(self._base)
        self._prepared = True

    async def create(self, run_id: str) -> Lease:
        self._prepare()
        path = self.locate(run_id)
        with disk.explaining("create", path):
            # A run with an empty journal was never acknowledged, and its id is still free.
            with contextlib.suppress(FileExistsError):
                os.mkdir(folder := os.path.dirname(path), 0o700)
            descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            if not await self._lock_soon(descriptor) or os.fstat(descriptor).st_size:
                os.close(descriptor)
                raise Conflict(f"A run with the id {run_id} exists. Choose another.")
        return self._lease(run_id, descriptor, [folder, self._runs])

    async def acquire(self, run_id: str) -> Lease:
        descriptor = self._open(run_id, os.O_WRONLY | os.O_APPEND)
        if not await self._lock_soon(descriptor):
            os.close(descriptor)
            raise RunBusy(
                f"Run {run_id} is being driven by another process. Wait for it, or stop it."
            )
        if not os.path.exists(self.locate(run_id)):
            os.close(descriptor)
            raise RunNotFound(f"Run {run_id} has just been deleted.")
        return self._lease(run_id, descriptor, [])

    @staticmethod
    async def _lock_soon(descriptor: int) -> bool:
        # `is_held` takes the lock for an instant, so one refusal proves nothing.
        for delay in (0.001, 0.01, 0.03):
            if disk.try_lock(descriptor):
                return True
            await asyncio.sleep(delay)
        return disk.try_lock(descriptor)

    def _lease(self, run_id: str, descriptor: int, new_folders: list[str]) -> Lease:
        lease = self._leases[run_id] = FileLease(self, run_id, descriptor, new_folders)
        if self._mail_check is None:
            self._check_mail_later()
        return lease

    def forget(self, run_id: str) -> None:
        del self._leases[run_id]

    def _open(self, run_id: str, flags: int) -> int:
        path = self.locate(run_id)
        with disk.explaining("open", path):
            try:
                return os.open(path, flags)
            except FileNotFoundError, NotADirectoryError:
                raise RunNotFound(f"There is no run {run_id} in {self._runs}.") from None

    async def is_held(self, run_id: str) -> bool:
        descriptor = self._open(run_id, os.O_RDONLY)
        try:
            return not disk.try_lock(descriptor, fcntl.LOCK_SH)
        finally:
            os.close(descriptor)

    async def read(self, run_id: str) -> bytes:
        descriptor = self._open(run_id, os.O_RDONLY)
        with disk.explaining("read", self.locate(run_id)), open(descriptor, "rb", 0) as file:
            content = file.read()
            if run_id not in self._leases and not disk.try_lock(descriptor, fcntl.LOCK_SH):
                # Its holder may be yet to sync this, and nobody is shown what a crash could undo.
                disk.sync_file(descriptor)
            return content

    async def read_derived(self, run_id: str, name: str) -> tuple[bytes | None, int]:
        content, length = None, 0
        with contextlib.suppress(OSError):
            length = os.stat(self.locate(run_id)).st_size
            with open(f"{self._runs}/{run_id}/{name}", "rb", buffering=0) as file:
                content = file.read()
        return content, length

    async def marks(self, run_ids: Sequence[str]) -> list[int]:
        return [_mark_of(self.locate(run_id)) for run_id in run_ids]

    async def list_derived(self, run_id: str) -> list[str]:
        folder = f"{self._runs}/{run_id}"
        return [n for n in _names_in(folder) if n != JOURNAL and os.path.isfile(f"{folder}/{n}")]

    async def find(self, prefix: str, limit: int) -> list[str]:
        def activity() -> Iterator[tuple[int, str]]:
            for run_id in _names_in(self._runs):
                if run_id.startswith(prefix):
                    try:
                        journal = os.stat(self.locate(run_id))
                    except FileNotFoundError, NotADirectoryError:
                        continue
                    # An empty journal belongs to a run that was never acknowledged.
                    if journal.st_size:
                        yield journal.st_mtime_ns, run_id

        return [run_id for _, run_id in heapq.nlargest(limit, activity())]

    async def scan(self) -> AsyncIterator[str]:
        for count, run_id in enumerate(_names_in(self._runs)):
            if count % 256 == 0:
                await asyncio.sleep(0)
            yield run_id

    # All runs share one mail folder, so that watching costs one listing however many are held.

    def mail_path(self, run_id: str, mail_id: str) -> str:
        return f"{self._mail}/{run_id}@{mail_id}"

    def mail_ids(self, run_id: str) -> list[str]:
        letters = (name.rpartition("@") for name in _names_in(self._mail))
        return sorted(mail_id for addressee, _, mail_id in letters if addressee == run_id)

    async def post(self, run_id: str, mail_id: str, message: bytes) -> None:
        self._prepare()
        with disk.explaining("write", path := self.mail_path(run_id, mail_id)):
            await asyncio.to_thread(disk.replace_file, path, message, durable=True)

    async def has_mail(self, run_id: str, mail_id: str) -> bool:
        return os.path.exists(self.mail_path(run_id, mail_id))

    def _check_mail_later(self) -> None:
        loop = asyncio.get_running_loop()
        self._mail_check = loop.call_later(_MAIL_CHECK_SECONDS, self._check_mail)

    def _check_mail(self) -> None:
        self._mail_check = None
        if self._leases:
            self._check_mail_later()
        try:
            addressees = {name.rpartition("@")[0] for name in _names_in(self._mail)}
        except StoreError:  # Such as for want of a descriptor. The next check may fare better.
            return
        for run_id in addressees:
            if (lease := self._leases.get(run_id)) and lease.on_mail:
                lease.on_mail()

    async def put_source(self, digest: str, content: Callable[[], bytes]) -> None:
        if digest not in self._sources:
            self._prepare()
            if not os.path.exists(path := f"{self._base}/sources/{digest}.json"):
                with disk.explaining("write", path):
                    disk.replace_file(path, content(), durable=True)
            self._sources.add(digest)

    async def get_source(self, digest: str) -> bytes | None:
        return _read_if_present(f"{self._base}/sources/{digest}.json")

    def _document_path(self, name: str) -> str:
        kind, _, rest = name.partition("/")
        # Capitals are escaped too, for disks that ignore letter case.
        safe = re.sub(rb"[^a-z0-9_-]", lambda found: b"%%%02x" % found[0][0], rest.encode())
        return f"{self._base}/{kind}/{safe.decode()}.json"

    async def get_document(self, name: str) -> bytes | None:
        return _read_if_present(self._document_path(name))

    async def swap_document(self, name: str, old: bytes | None, new: bytes) -> bool:
        self._prepare()
        with disk.explaining("write", path := self._document_path(name)):
            return await asyncio.to_thread(disk.swap_file, path, old, new)

    async def list_documents(self, kind: str) -> list[str]:
        files = (name for name in _names_in(f"{self._base}/{kind}") if name.endswith(".json"))
        return sorted(unquote(name.removesuffix(".json")) for name in files)

    async def document_kinds(self) -> list[str]:
        names = (name for name in _names_in(self._base) if name not in _NOT_DOCUMENTS)
        return sorted(name for name in names if os.path.isdir(f"{self._base}/{name}"))

    async def close(self) -> None:
        self.syncer.close()
        if self._mail_check is not None:
            self._mail_check.cancel()


async def _both(first: asyncio.Future[None], second: asyncio.Future[None]) -> None:
    await asyncio.wait([first, second])
    first.result()
    second.result()


def _mark_of(path: str) -> int:
    try:
        found = os.stat(path)
    except OSError:
        return 0
    return found.st_ctime_ns + found.st_size


def _read_if_present(path: str) -> bytes | None:
    with disk.explaining("read", path), contextlib.suppress(FileNotFoundError):
        return Path(path).read_bytes()
    return None


def _names_in(folder: str) -> Iterator[str]:
    with (
        disk.explaining("list", folder),
        contextlib.suppress(FileNotFoundError),
        os.scandir(folder) as entries,
    ):
        yield from (entry.name for entry in entries if not entry.name.startswith("."))


class FileLease(Lease):
    is_browsed = True

    def __init__(
        self, store: FileStore, run_id: str, descriptor: int, new_folders: list[str]
    ) -> None:
        self._store = store
        self._run_id = run_id
        self._path = store.locate(run_id)
        self._descriptor = descriptor
        self._new_folders = new_folders
        # The last holder may have died between a write and its sync.
        self._dirty = True
        self._syncing: asyncio.Future[None] | None = None

    def append(self, data: bytes) -> None:
        self._dirty = True
        try:
            disk.write_all(self._descriptor, data)
        except OSError as error:
            raise disk.store_error("write", self._path, error) from None

    def sync(self) -> asyncio.Future[None] | None:
        earlier = self._syncing
        if earlier is not None and earlier.done():
            earlier.result()  # After one failure the kernel may report success for lost pages.
            earlier = self._syncing = None
        if not self._dirty:
            return earlier
        self._dirty = False
        new_folders, self._new_folders = self._new_folders, []
        self._syncing = self._store.syncer.sync(self._descriptor, self._path, new_folders)
        if earlier is not None and self._syncing is not None:
            self._syncing = asyncio.ensure_future(_both(earlier, self._syncing))
        return self._syncing

    def backdate(self, active: float) -> None:
        with disk.explaining("date", self._path):
            os.utime(self._descriptor, (active, active))

    def truncate(self, length: int) -> None:
        with disk.explaining("repair", self._path):
            os.ftruncate(self._descriptor, length)

    def publish(self, files: Mapping[str, bytes | None]) -> None:
        folder = self._path.removesuffix(JOURNAL)
        try:
            for name, content in files.items():
                if content is not None:
                    disk.write_derived(folder + name, content)
                elif os.path.exists(folder + name):
                    os.unlink(folder + name)
        except OSError as error:
            raise disk.store_error("write in", folder, error) from None

    async def mail(self) -> dict[str, bytes]:
        with disk.explaining("read the mail of", self._path):
            return {
                mail_id: Path(self._store.mail_path(self._run_id, mail_id)).read_bytes()
                for mail_id in self._store.mail_ids(self._run_id)
            }

    async def discard_mail(self, mail_id: str) -> None:
        with disk.explaining("remove", path := self._store.mail_path(self._run_id, mail_id)):
            os.unlink(path)

    async def delete(self) -> None:
        folder = os.path.dirname(self._path)
        # Hidden first, so that a crash leaves no half of a run to be listed.
        hidden = f"{os.path.dirname(folder)}/.deleted-{os.urandom(8).hex()}"
        with disk.explaining("delete", folder):
            os.rename(folder, hidden)
            import shutil  # Rarely needed, and slow to import.

            shutil.rmtree(hidden)

    async def release(self) -> None:
        if self._syncing is not None and not self._syncing.done():
            await asyncio.wait([self._syncing])
        self._store.forget(self._run_id)
        os.close(self._descriptor)
