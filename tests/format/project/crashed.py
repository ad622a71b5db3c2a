import asyncio
import os
import random
import time
import urllib.request

import chidori


@chidori.effect
def charge(url: str) -> str:
    return urllib.request.urlopen(f"{url}/charge").read().decode()


@chidori.effect(idempotent=True)
def reserve() -> str:
    time.sleep(float(os.environ.get("RESERVE_SECONDS", 0)))
    return chidori.idempotency_key()


@chidori.agent
async def main(url: str) -> list:
    before = [random.random(), await chidori.prompt("Write a receipt.")]
    return [before, await asyncio.gather(reserve(), charge(url))]
