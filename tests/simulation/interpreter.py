"""An agent that acts out a generated plan, and returns everything that it saw."""

import asyncio
import json
import random
import time
import uuid

import chidori


async def receive(kind, label):
    if kind == "signal":
        return (await chidori.signal(label)).payload
    if kind == "input":
        return await chidori.input(label)
    try:
        return await chidori.call(
            kind if kind in ("read", "put") else "write", kind=kind, label=label
        )
    except ValueError as error:
        if kind != "fail":
            raise
        return str(error)


async def act(step):
    kind, label, *rest = step
    if kind == "note":
        await chidori.mark(label)
        return [random.random(), time.time()]
    if kind == "sleep":
        return await asyncio.sleep(rest[0])
    if kind == "child":
        return (await chidori.call_agent("interpreter.py", plan=rest[0]))["seen"]
    if kind == "doomed_child":
        try:
            await chidori.call_agent("interpreter.py", plan=rest[0], doomed=True)
        except RuntimeError as error:
            return json.loads(error.args[0])
    if kind == "impatient":
        # The same step again and again, each time with twice the time.
        for attempt in range(30):
            try:
                return await asyncio.wait_for(act(rest[0]), 0.0005 * 2**attempt)
            except TimeoutError:
                pass
    if kind == "sequence":
        return [await act(each) for each in rest]
    if kind == "gather":
        return await asyncio.gather(*map(act, rest))
    if kind == "group":
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(act(each)) for each in rest]
        return [task.result() for task in tasks]
    if kind in ("as_completed", "race"):
        return await contend([asyncio.create_task(act(each)) for each in rest], kind)
    return {label: await receive(kind, label)}


async def contend(tasks, kind):
    try:
        if kind == "as_completed":
            return [await each for each in asyncio.as_completed(tasks)]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return [task.result() for task in done]
    finally:
        for task in tasks:
            task.cancel()


@chidori.agent
async def main(plan: list, doomed: bool = False):
    seen = await act(plan)
    if doomed:
        raise RuntimeError(json.dumps(seen))
    return {"seen": seen, "stamp": uuid.uuid4().hex}
