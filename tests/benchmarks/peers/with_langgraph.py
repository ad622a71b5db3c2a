"""LangGraph on SQLite in WAL mode, syncing every step. Usage: FOLDER WORK."""

import asyncio
import os
import sqlite3
import statistics
import sys
from pathlib import Path
from typing import Annotated, TypedDict

os.environ.update(LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false")

import measuring
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, interrupt

FOLDER, WORK = Path(sys.argv[1]), sys.argv[2]
DATABASE = FOLDER / "langgraph.sqlite"


class State(TypedDict):
    n: int
    wait: bool
    done: int
    last: dict


def saver():
    database = sqlite3.connect(DATABASE, check_same_thread=False)
    database.execute("PRAGMA synchronous=FULL")
    return SqliteSaver(database)


def build():
    def step(state):
        return {"done": state["done"] + 1, "last": measuring.step_result(state["done"])}

    def after_step(state):
        return "step" if state["done"] < state["n"] else "wait" if state["wait"] else END

    graph = StateGraph(State).add_node("step", step).add_edge(START, "step")
    graph.add_node("wait", lambda state: {"last": {"message": interrupt("go")}})
    return graph.add_conditional_edges("step", after_step).compile(checkpointer=saver())


def call(app, name, value):
    config = {"configurable": {"thread_id": name}, "recursion_limit": 10**6}
    return app.invoke(value, config, durability="sync")


def start(app, n, wait=False, name=None):
    name = name or os.urandom(8).hex()
    assert call(app, name, {"n": n, "wait": wait, "done": 0})["done"] == n
    return name


def wake(app, name):
    assert call(app, name, Command(resume="go"))["last"] == {"message": "go"}


def stored():
    """In a new process, with the imports left out."""
    if not DATABASE.exists():
        return start(build(), 1000, True, "kept")
    return measuring.milliseconds(lambda: wake(build(), "kept"))


def chat():
    """A DeltaChannel is its smallest way to keep a history."""

    def add(old, writes):
        return old + [message for write in writes for message in write]

    class Chat(TypedDict):
        messages: Annotated[list, DeltaChannel(add)]

    def model(state):
        return {"messages": [{"role": "assistant", "content": measuring.text(1000)}]}

    graph, store = StateGraph(Chat).add_node("model", model).add_edge(START, "model"), saver()
    app = graph.compile(checkpointer=store)
    for _ in range(measuring.CHAT_TURNS):
        state = call(app, "chat", {"messages": [{"role": "user", "content": measuring.text(500)}]})
    assert len(state["messages"]) == 2 * measuring.CHAT_TURNS
    store.conn.close()
    return measuring.kilobytes_of(DATABASE)


def on_a_warm_graph():
    async def pause_many(count):
        for _ in range(count):
            start(app, 1, True)

    def warm_signal():
        return measuring.milliseconds(wake, app, start(app, 1000, True))

    start(app := build(), 1)
    return {
        "WHOLE": lambda: None,
        "STEPS": lambda: 1e6 / measuring.milliseconds(start, app, 1000),
        "LIBRARY_RUNS": lambda: measuring.per_second_on_threads(lambda: start(app, 3), 500),
        "WARM": lambda: statistics.median(warm_signal() for _ in range(3)),
        "PAUSED": lambda: asyncio.run(measuring.bytes_for_each(pause_many, [os.getpid()], 6000)),
    }[WORK]()


print({"STORED": stored, "CHAT": chat}.get(WORK, on_a_warm_graph)())
