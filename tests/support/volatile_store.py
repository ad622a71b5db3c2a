"""A store in memory whose power can be cut."""

import asyncio

import chidori
from chidori.plugin import Lease, Store


class Disk(Store):
    """A store in memory that loses power after some operations, and with it unsynced writes."""

    def __init__(self, rng, honours_syncs):
        self._rng = rng
        self._honours_syncs = honours_syncs
        self.files, self._synced, self._held, self._sources = {}, {}, set(), {}
        self.fuse = self.syncing = None
        self.powered = True

    def operate(self):
        if self.fuse is not None and self.powered:
            self.fuse -= 1
            if self.fuse < 0:
                self.powered = False
                for name, data in self.files.items():
                    del data[self._rng.randint(self._synced[name], len(data)) :]
        if not self.powered:
            raise chidori.StoreError("The power is off.")

    def power_on(self):
        self.powered, self.fuse = True, None
        self._synced = {name: len(data) for name, data in self.files.items()}

    def truncate(self, name, length):
        del self.files[name][length:]
        self._synced[name] = min(self._synced[name], length)

    def sync(self, name):
        self.operate()
        length = len(self.files[name])

        def finish():
            self.operate()
            if self._honours_syncs:
                self._synced[name] = max(self._synced[name], length)

        async def slowly():
            await asyncio.sleep(0)
            finish()

        if self._rng.random() < 0.5:
            return finish()
        self.syncing = asyncio.ensure_future(slowly())
        self.syncing.add_done_callback(asyncio.Future.exception)
        return self.syncing

    def locate(self, run_id):
        return f"memory/runs/{run_id}/records.jsonl"

    async def create(self, run_id):
        self.files[run_id], self._synced[run_id] = bytearray(), 0
        return await self.acquire(run_id)

    async def acquire(self, run_id):
        assert run_id not in self._held
        self._held.add(run_id)
        return _Lease(self, run_id, self._held)

    async def is_held(self, run_id):
        return run_id in self._held

    async def read(self, run_id):
        return bytes(self.files[run_id])

    async def read_derived(self, run_id, name):
        return None, len(self.files[run_id])

    async def put_source(self, digest, content):
        self._sources.setdefault(digest, content)

    async def get_source(self, digest):
        return self._sources[digest]()

    find = scan = post = has_mail = get_document = swap_document = list_documents = None
    list_derived = document_kinds = None


class _Lease(Lease):
    def __init__(self, disk, name, held):
        self._disk, self._name, self._held = disk, name, held

    def append(self, data):
        self._disk.operate()
        self._disk.files[self._name] += data

    def sync(self):
        return self._disk.sync(self._name)

    def truncate(self, length):
        self._disk.truncate(self._name, length)

    def publish(self, files):
        pass

    async def mail(self):
        return {}

    async def release(self):
        if self._disk.syncing is not None:
            await asyncio.wait([self._disk.syncing])
        self._held.remove(self._name)

    discard_mail = delete = None
