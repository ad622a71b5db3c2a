"""The workflows that Restate runs. Usage: PORT."""

import asyncio
import sys
from datetime import timedelta

import restate
from measuring import step_result


async def work(i):
    return step_result(i)


def workflow(name, **options):
    flow = restate.Workflow(name, **options)

    @flow.main()
    async def run(context, job: dict) -> int:
        for i in range(job["n"]):
            await context.run_typed("work", work, i=i)
        if job.get("wait"):
            await context.promise("go").value()
        return job["n"]

    @flow.handler()
    async def tell(context, message: str) -> None:
        await context.promise("go").resolve(message)

    return flow


app = restate.app(
    [workflow("warm"), workflow("dropped", inactivity_timeout=timedelta(seconds=0.5))]
)
asyncio.run(restate.serve(app, host="127.0.0.1", port=int(sys.argv[1])))
