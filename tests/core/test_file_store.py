import os

import pytest

from chidori.plugin import FileStore
from chidori.store import disk
from chidori_testing import contract


class TestFileStore(contract.StoreContract):
    @pytest.fixture
    def store_env(self):
        return {}


ASKS_ON_RETRY = """
@chidori.effect
def flaky():
    tally("tried")
    if len(open("tally.txt").readlines()) == 1:
        raise ValueError

@chidori.agent
async def main(hard: bool = False):
    if hard:
        await flaky()
        await chidori.input("Well?")
"""


async def test_an_inbox_reads_again_only_the_runs_that_have_changed(project, monkeypatch):
    project.agent(ASKS_ON_RETRY)
    failed, _ = await project.run({"hard": True}), await project.run()
    read, real = [], FileStore.read_derived

    async def noting(store, run_id, name):
        read.append(run_id)
        return await real(store, run_id, name)

    async with project.open() as engine:
        assert await engine.page(asking=True) == []
        async with project.open() as other:
            await (await other.resume(failed.id, retry_failed=True)).settled()
        monkeypatch.setattr(FileStore, "read_derived", noting)

        assert [run.id for run in await engine.page(asking=True)] == read == [failed.id]


async def test_a_reader_syncs_what_another_holder_has_only_written(tmp_path, monkeypatch):
    holder, reader, synced = FileStore(tmp_path), FileStore(tmp_path), []
    lease = await holder.create("run")
    lease.append(b"{}\n")
    monkeypatch.setattr(disk, "sync_file", lambda file: synced.append(os.fstat(file).st_size))

    assert await reader.read("run") == b"{}\n"
    await lease.release()
    await reader.read("run")

    assert synced == [3]
    await holder.close()
