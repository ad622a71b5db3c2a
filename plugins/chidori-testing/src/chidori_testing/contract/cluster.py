"""What a store promises beside that, if it has a `Cluster`."""

import asyncio
import os
import signal
import time

from chidori.plugin import Cluster, Label, Store
from chidori_testing.contract.rig import Rig, acquire_once_free, put, rigged, write
from chidori_testing.contract.store import StoreContract


def _cluster(store: Store) -> Cluster:
    assert store.cluster is not None
    return store.cluster


def _due(when: float | None) -> Label:
    return Label(0, "paused", False, when)


class ClusterContract(StoreContract):
    @rigged
    async def test_a_frozen_holder_loses_its_run_and_can_write_no_more(self, rig: Rig) -> None:
        store = await rig.store()
        await put(store, "run")
        with rig.holder("run") as frozen:
            frozen.send_signal(signal.SIGSTOP)
            await write(await rig.lease(acquire_once_free(store, "run")), b"ours\n")
            frozen.send_signal(signal.SIGCONT)
            said, _ = await asyncio.to_thread(frozen.communicate, "\n")

        assert said == "refused\n"
        assert await store.read("run") == b"1\nbefore\nours\n"

    @rigged
    async def test_a_dead_holders_run_is_claimed_and_its_departure_told(self, rig: Rig) -> None:
        store = await rig.store()
        await put(store, "run", label=_due(0))
        with rig.holder("run"):
            departures = _cluster(store).departures()
            await anext(departures)
            assert await _cluster(store).backlog() == 0

        assert await _cluster(store).claim(5) == ["run"]
        await anext(departures)

    @rigged
    async def test_each_due_run_goes_to_one_claimer(self, rig: Rig) -> None:
        stores = [await rig.store() for _ in range(3)]
        due = [f"due-{n:02}" for n in range(30)]
        await asyncio.gather(*(put(stores[0], each, label=_due(0)) for each in due))
        await put(stores[0], "never", label=_due(None))
        await put(stores[0], "later", label=_due(time.time() + 3600))
        await write(await rig.lease(stores[0].create("held")), b"1\n", _due(0))
        assert await _cluster(stores[1]).backlog() == 30

        shares = await asyncio.gather(*(_cluster(store).claim(10) for store in stores))

        assert sorted(run_id for share in shares for run_id in share) == due
        assert await _cluster(stores[1]).backlog() == 0

    @rigged
    async def test_a_claimer_waits_for_a_timer_that_another_process_sets(self, rig: Rig) -> None:
        ours, theirs = await rig.store(), await rig.store()
        claiming = asyncio.ensure_future(_cluster(ours).claim(1))

        await put(theirs, "run", label=_due(due := time.time() + 0.3))

        assert await claiming == ["run"]
        assert time.time() >= due

    @rigged
    async def test_pages_go_by_labels_newest_first(self, rig: Rig) -> None:
        store = await rig.store()
        labels = {
            "a": Label(1, "completed", False, None),
            "b": Label(2, "paused", True, None),
            "c": Label(2, "paused", False, None),
            "d": Label(3, "running", True, None),
        }
        for run_id, label in labels.items():
            await put(store, run_id, label=label)
        page = _cluster(store).page

        assert await page(None, False, None, 2) == ["d", "c"]
        assert await page(None, False, "c", 5) == ["b", "a"]
        assert await page(["paused", "completed"], False, "d", 5) == ["c", "b", "a"]
        assert await page(None, True, None, 5) == ["d", "b"]

    @rigged
    async def test_broadcasts_reach_the_others_whole_and_in_order(self, rig: Rig) -> None:
        ours, theirs = await rig.store(), await rig.store()
        heard: asyncio.Queue[bytes] = asyncio.Queue()
        _cluster(theirs).on_broadcast = heard.put_nowait
        await put(theirs, "joined")
        messages = [b"same", b"same", os.urandom(50_000), b"\0"]

        for message in messages:
            _cluster(ours).broadcast(message)

        assert [await heard.get() for _ in messages] == messages

    @rigged
    async def test_a_table_takes_any_text_as_a_key(self, rig: Rig) -> None:
        ours, theirs = _cluster(await rig.store()), _cluster(await rig.store())
        long = os.urandom(5000).hex()
        keys = ["", "a\0", "a%", "a_", "a\ud800", "a\U0010ffff", "b", f"x{long}1", f"x{long}2"]
        await ours.table("one/t").put(dict.fromkeys(keys, b"old"))
        await ours.table("one/t").put({"b": b"new"})
        await ours.table("two/t").put({"a": b"apart"})
        table = theirs.table("one/t")

        assert list(await table.matching("")) == keys
        assert list(await table.matching("a")) == keys[1:6]
        assert list(await table.matching(f"x{long}1")) == [keys[7]]
        assert [await table.get(key) for key in ("b", "a")] == [b"new", None]
        assert [await table.delete("b") for _ in range(2)] == [True, False]
        await table.clear("a")
        assert list(await table.matching("")) == ["", *keys[7:]]
        assert await theirs.list_tables("one/") == ["one/t"]
