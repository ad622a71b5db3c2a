"""A Temporal worker with eager starts and no sandbox, for a server on port 9005. Usage: FOLDER WORK."""

import asyncio
import os
import sys
from datetime import timedelta

import measuring
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

last_step = asyncio.Event()


@activity.defn
async def step(i: int) -> dict:
    if i == 999:
        last_step.set()
    return measuring.step_result(i)


@workflow.defn
class Flow:
    told = False

    @workflow.run
    async def run(self, n: int, wait: bool) -> int:
        for i in range(n):
            await workflow.execute_activity(step, i, start_to_close_timeout=timedelta(seconds=30))
        await workflow.wait_condition(lambda: self.told or not wait)
        return n

    @workflow.signal
    def tell(self):
        self.told = True


async def main(work):
    client = await measuring.once_up(lambda: Client.connect("127.0.0.1:9005"), RuntimeError)

    def start(n, wait=False):
        options = {"id": os.urandom(8).hex(), "task_queue": "q", "request_eager_start": True}
        return client.start_workflow(Flow.run, args=[n, wait], **options)

    async def complete(n=3):
        return await (await start(n)).result()

    async def wake(handle):
        await handle.signal(Flow.tell)
        return await handle.result()

    runner = UnsandboxedWorkflowRunner()
    async with Worker(
        client, task_queue="q", workflows=[Flow], activities=[step], workflow_runner=runner
    ):
        assert await measuring.once_up(lambda: complete(1), Exception) == 1
        if work == "STEPS":
            print(1e6 / await measuring.milliseconds_until(complete(1000), 1000))
        elif work == "LIBRARY_RUNS":
            print(await measuring.per_second(complete, 500))
        elif work == "WARM":
            handle = await start(1000, True)
            await last_step.wait()
            await asyncio.sleep(0.2)
            print(await measuring.milliseconds_until(wake(handle), 1000))


asyncio.run(main(sys.argv[2]))
