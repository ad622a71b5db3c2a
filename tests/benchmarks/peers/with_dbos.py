"""DBOS on SQLite in WAL mode, syncing every step. Usage: FOLDER WORK."""

import asyncio
import contextlib
import os
import sqlite3
import statistics
import sys
import threading
import time
from pathlib import Path

import measuring
import sqlalchemy
from dbos import DBOS

FOLDER, WORK = Path(sys.argv[1]), sys.argv[2]
DATABASE = FOLDER / "dbos.sqlite"
step = DBOS.step(name="step")(measuring.step_result)
waiting = threading.Event()


@DBOS.workflow()
def flow(n, wait=False):
    for i in range(n):
        step(i)
    if wait:
        waiting.set()
        DBOS.recv(timeout_seconds=600)
    return n


@DBOS.workflow()
async def waiter():
    return await DBOS.recv_async(timeout_seconds=600)


@DBOS.step()
def model(history):
    return {"role": "assistant", "content": measuring.text(1000)}


@DBOS.workflow()
def conversation():
    history = []
    for _ in range(measuring.CHAT_TURNS):
        history.append({"role": "user", "content": DBOS.recv(timeout_seconds=30)})
        history.append(model(history))
    return len(history)


@sqlalchemy.event.listens_for(sqlalchemy.Engine, "connect")
def tune(connection, _):
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA synchronous=FULL")


def warm_signal():
    waiting.clear()
    handle = DBOS.start_workflow(flow, 1000, True)
    waiting.wait()
    time.sleep(0.2)
    return measuring.milliseconds(
        lambda: (DBOS.send(handle.workflow_id, "go"), handle.get_result())
    )


def chat():
    handle = DBOS.start_workflow(conversation)
    for _ in range(measuring.CHAT_TURNS):
        DBOS.send(handle.workflow_id, measuring.text(500))
    assert handle.get_result() == 2 * measuring.CHAT_TURNS
    DBOS.destroy()
    with contextlib.closing(sqlite3.connect(DATABASE)) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    return measuring.kilobytes_of(DATABASE)


def paused():
    async def pause_many(count):
        for _ in range(count):
            await DBOS.start_workflow_async(waiter)

    growth = measuring.bytes_for_each(pause_many, [os.getpid()], 900)
    return asyncio.new_event_loop().run_until_complete(growth)


DBOS(
    config={
        "name": "bench",
        "system_database_url": f"sqlite:///{DATABASE}",
        "log_level": "ERROR",
        "enable_otlp": False,
        "application_version": "1",
        "notification_listener_polling_interval_sec": 0.001 if WORK in ("WARM", "CHAT") else 1,
    }
)
DBOS.launch()
assert flow(1) == 1
if WORK != "WHOLE":
    measure = {
        "STEPS": lambda: 1e6 / measuring.milliseconds(flow, 1000),
        "LIBRARY_RUNS": lambda: measuring.per_second_on_threads(lambda: flow(3), 500),
        "WARM": lambda: statistics.median(warm_signal() for _ in range(3)),
        "CHAT": chat,
        "PAUSED": paused,
    }[WORK]
    print(measure(), flush=True)
    os._exit(0)  # It would wait for its paused workflows.
