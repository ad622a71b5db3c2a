"""What `Store` and `Lease` promise."""

import asyncio
import os
import time

import pytest

import chidori
from chidori.plugin import Lease
from chidori_testing.contract.rig import Rig, acquire_once_free, put, rigged, write

_AGENT = """
import chidori

@chidori.agent
async def main():
    return [await chidori.input("Ready?"), (await chidori.signal("go")).payload]
"""


class StoreContract:
    @pytest.fixture
    def store_env(self) -> dict[str, str]:
        """Return the variables, such as CHIDORI_RUN_STORE, that name a new and empty store."""
        raise NotImplementedError

    # Journals

    @rigged
    async def test_what_is_synced_is_read_back_elsewhere_byte_for_byte(self, rig: Rig) -> None:
        ours, theirs = await rig.store(), await rig.store()
        pieces = [bytes(range(256)) + b"\n", b"two\nlines\n", os.urandom(3 << 20) + b"\n"]
        lease = await rig.lease(ours.create("run"))
        lease.append(pieces[0])
        await write(lease, pieces[1])
        await write(lease, pieces[2])

        assert await theirs.read("run") == b"".join(pieces)
        assert await theirs.read_derived("run", "none") == (None, sum(map(len, pieces)))

    @rigged
    async def test_many_runs_written_at_once_each_keep_their_order(self, rig: Rig) -> None:
        store = await rig.store()

        async def count_up(run_id: str) -> None:
            lease = await rig.lease(store.create(run_id))
            for n in range(20):
                await write(lease, f"{run_id} {n}\n".encode())

        names = [f"run-{n}" for n in range(40)]
        await asyncio.gather(*map(count_up, names))

        for name in names:
            assert await store.read(name) == "".join(f"{name} {n}\n" for n in range(20)).encode()

    @rigged
    async def test_the_next_holder_drops_a_torn_tail_and_goes_on(self, rig: Rig) -> None:
        store = await rig.store()
        await put(store, "run", b"whole\nto")
        lease = await rig.lease(store.acquire("run"))

        lease.truncate(6)
        await write(lease, b"next\n")

        assert await store.read("run") == b"whole\nnext\n"

    @rigged
    async def test_an_unknown_run_is_not_found(self, rig: Rig) -> None:
        store = await rig.store()

        for method in (store.read, store.acquire, store.is_held):
            with pytest.raises(chidori.RunNotFound):
                await method("nobody")
        assert await store.read_derived("nobody", "input.json") == (None, 0)

    @rigged
    async def test_of_several_who_create_one_id_exactly_one_wins(self, rig: Rig) -> None:
        stores = [await rig.store() for _ in range(4)]

        tries = (put(store, "run", b"%d\n" % n) for n, store in enumerate(stores))
        outcomes = await asyncio.gather(*tries, return_exceptions=True)

        assert sum(isinstance(each, chidori.Conflict) for each in outcomes) == 3
        assert await stores[0].read("run") == b"%d\n" % outcomes.index(None)

    @rigged
    async def test_an_id_stays_free_if_nothing_was_written(self, rig: Rig) -> None:
        store = await rig.store()
        await (await store.create("run")).release()

        assert await store.find("", 10) == []
        await put(store, "run")

    @rigged
    async def test_a_deleted_run_leaves_nothing_to_the_next_of_its_id(self, rig: Rig) -> None:
        store = await rig.store()
        await put(store, "run", b"a long first life\n")
        lease = await store.acquire("run")
        lease.publish({"note.json": b"old"})
        await lease.delete()
        await lease.release()

        assert [run_id async for run_id in store.scan()] == []
        await put(store, "run", b"new\n")
        assert await store.read("run") == b"new\n"
        assert await store.list_derived("run") == []

    # Leases

    @rigged
    async def test_a_run_has_one_holder_at_a_time(self, rig: Rig) -> None:
        stores = [await rig.store() for _ in range(3)]
        await put(stores[0], "run")
        assert not await stores[1].is_held("run")

        tries = (store.acquire("run") for store in stores * 2)
        outcomes = await asyncio.gather(*tries, return_exceptions=True)

        (lease,) = (each for each in outcomes if isinstance(each, Lease))
        assert sum(isinstance(each, chidori.RunBusy) for each in outcomes) == 5
        assert [await store.is_held("run") for store in stores] == [True] * 3
        await lease.release()
        await rig.lease(stores[2].acquire("run"))

    @rigged
    async def test_a_lease_dies_with_its_process_and_what_it_synced_stays(self, rig: Rig) -> None:
        store = await rig.store()
        await put(store, "run")
        with rig.holder("run"):
            assert await store.is_held("run")

        await write(await rig.lease(acquire_once_free(store, "run")), b"ours\n")

        assert await store.read("run") == b"1\nbefore\nours\n"

    @rigged
    async def test_an_acquire_that_is_cancelled_leaves_the_run_free(self, rig: Rig) -> None:
        ours, theirs = await rig.store(), await rig.store()
        await put(ours, "run")

        for passes in range(8):
            taking = asyncio.ensure_future(ours.acquire("run"))
            for _ in range(passes):
                await asyncio.sleep(0)
            if not taking.cancel():
                await taking.result().release()
            await asyncio.wait([taking])
            await (await acquire_once_free(theirs, "run")).release()
            await (await acquire_once_free(ours, "run")).release()

    # Beside the journal

    @rigged
    async def test_published_files_are_replaced_and_removed(self, rig: Rig) -> None:
        ours, theirs = await rig.store(), await rig.store()
        await put(ours, "run")
        for files in ({"a.json": b"old", "b.json": b"gone"}, {"a.json": b"new", "b.json": None}):
            lease = await ours.acquire("run")
            lease.publish(files)
            await lease.release()

        assert await theirs.list_derived("run") == ["a.json"]
        assert await theirs.read_each_derived(["other", "run"], "a.json") == [
            (None, 0),
            (b"new", 2),
        ]

    @rigged
    async def test_runs_are_found_by_prefix_with_the_latest_first(self, rig: Rig) -> None:
        store, ages = await rig.store(), {"a_1": 30, "a_2": 10, "ab": 5, "B": 20}
        for run_id, age in ages.items():
            lease = await store.create(run_id)
            await write(lease, b"1\n")
            lease.backdate(time.time() - age)
            await lease.release()

        assert await store.find("", 3) == ["ab", "a_2", "B"]
        assert await store.find("a_", 5) == ["a_2", "a_1"]
        assert sorted([run_id async for run_id in store.scan()]) == sorted(ages)

    @rigged
    async def test_mail_reaches_the_holder_in_order_and_stays_until_discarded(
        self, rig: Rig
    ) -> None:
        ours, theirs = await rig.store(), await rig.store()
        await put(ours, "run")
        await theirs.post("run", "02", b"second")
        lease, arrived = await rig.lease(ours.acquire("run")), asyncio.Event()
        lease.on_mail = arrived.set

        await theirs.post("run", "01", b"first")
        await arrived.wait()

        assert list((await lease.mail()).items()) == [("01", b"first"), ("02", b"second")]
        await lease.discard_mail("01")
        assert [await theirs.has_mail("run", each) for each in ("01", "02")] == [False, True]

    @rigged
    async def test_a_source_is_kept_once(self, rig: Rig) -> None:
        ours, theirs = await rig.store(), await rig.store()
        assert await theirs.get_source("abc") is None

        await ours.put_source("abc", lambda: b"code")
        await theirs.put_source("abc", lambda: b"not asked for")

        assert await theirs.get_source("abc") == b"code"

    @rigged
    async def test_no_change_to_a_document_is_lost(self, rig: Rig) -> None:
        stores = [await rig.store() for _ in range(3)]

        async def add_one(index: int) -> None:
            store = stores[index % 3]
            while True:
                old = await store.get_document("counts/n")
                if await store.swap_document("counts/n", old, b"%d" % (int(old or 0) + 1)):
                    return

        await asyncio.gather(*map(add_one, range(15)))

        assert await stores[0].get_document("counts/n") == b"15"

    @rigged
    async def test_documents_are_listed_under_their_exact_names(self, rig: Rig) -> None:
        store, names = await rig.store(), ["..", "Mailer", "a/b %41", "mailer", "é"]
        for name in names:
            assert await store.swap_document(f"things/{name}", None, name.encode())
        await put(store, "run")

        assert await store.list_documents("things") == names
        assert await store.document_kinds() == ["things"]
        assert await store.get_document("things/Mailer") == b"Mailer"
        assert await store.get_document("things/\0") is None

    # Under an engine

    @rigged
    async def test_a_run_goes_on_from_one_engine_to_the_next_and_replays(self, rig: Rig) -> None:
        (rig.folder / "agent.py").write_text(_AGENT)
        async with rig.engine() as engine:
            run = await engine.start("agent.py")
            await run.settled()
        async with rig.engine() as first, rig.engine() as second:
            assert [each.id for each in await first.page(asking=True)] == [run.id]
            assert await first.page(statuses=["completed"]) == []
            await first.handle(run.id).answer("yes")
            await first.handle(run.id).settled()
            assert await second.handle(run.id).signal("go", 7) == "delivered"
            assert await second.handle(run.id).result() == ["yes", 7]
            assert [each.id for each in await first.page(statuses=["completed"])] == [run.id]
            assert await first.page(asking=True) == []
        async with rig.engine() as engine:
            await engine.verify("last")
            assert [each.status async for each in engine.runs()] == ["completed"]
