import asyncio
import random
import time

import chidori


@chidori.agent
async def main() -> dict:
    before = [random.random(), time.time(), await chidori.prompt("Write a draft.")]
    waits = chidori.signal("early", timeout=10**9), chidori.input("Send it?")
    early, answer = await asyncio.gather(*waits)
    unread = await chidori.signal("unread", timeout=10**9)
    return {"before": before, "after": [early.payload, answer, unread.payload, random.random()]}
