"""Returns what depends on the order in which tasks and callbacks run."""

import asyncio

import chidori


@chidori.effect
async def slow(label: str, seconds: float) -> str:
    await asyncio.sleep(seconds)
    return label


async def interleaving() -> list:
    seen = []
    lock, queue = asyncio.Lock(), asyncio.Queue(1)

    async def produce(name):
        for turn in range(3):
            async with lock:
                await asyncio.sleep(0)
                await queue.put(f"{name}{turn}")
            asyncio.get_running_loop().call_soon(seen.append, f"soon {name}")

    async def consume():
        for _ in range(9):
            seen.append(await queue.get())

    async with asyncio.TaskGroup() as group:
        for name in "abc":
            group.create_task(produce(name))
        group.create_task(consume())
    return seen


async def ties() -> list:
    seen = []

    async def nap(name, seconds):
        await asyncio.sleep(seconds)
        seen.append(name)
        return name

    tasks = [asyncio.create_task(nap(n, 0.002 * (n % 2))) for n in range(12)]
    done, _ = await asyncio.wait(tasks)
    return [seen, [task.result() for task in done]]


async def race() -> list:
    calls = [slow(label, seconds) for label, seconds in (("x", 0.2), ("y", 0), ("z", 0.1))]
    return [await each for each in asyncio.as_completed(calls)]


async def impatience() -> list:
    for attempt in range(100):
        try:
            async with asyncio.timeout(0.1):
                return [attempt, await slow("late", 0.35)]
        except TimeoutError:
            await asyncio.sleep(0.3 * attempt)
    return []


@chidori.agent
async def main() -> dict:
    return {
        "interleaving": await interleaving(),
        "ties": await ties(),
        "race": await race(),
        "impatience": await impatience(),
        "set": list({"tea", "mug", "pot", "cup", "jug", "urn"}),
    }
