"""Returns what depends on the order in which threads take turns."""

import asyncio
import concurrent.futures
import queue
import random
import threading
import time

import chidori


def pipeline() -> list:
    seen, lock, jobs = [], threading.Lock(), queue.Queue(2)

    def work(name):
        while (job := jobs.get()) is not None:
            with lock:
                seen.append([name, job, random.randrange(1000)])
            time.sleep(0.001 * (job % 3))

    threads = [threading.Thread(target=work, args=(name,)) for name in "abc"]
    for thread in threads:
        thread.start()
    for job in [*range(9), None, None, None]:
        jobs.put(job)
    for thread in threads:
        thread.join()
    return seen


def nap(number: int) -> list:
    time.sleep(0.001 * (5 - number))
    return [number, time.time()]


@chidori.agent
async def main() -> dict:
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        futures = [pool.submit(nap, number) for number in range(5)]
        pooled = [future.result() for future in concurrent.futures.as_completed(futures)]
    return {
        "pool": pooled,
        "beside": await asyncio.gather(asyncio.to_thread(pipeline), asyncio.to_thread(nap, 2)),
    }
