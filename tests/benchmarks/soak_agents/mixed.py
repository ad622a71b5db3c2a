import asyncio

import chidori


@chidori.effect
def double(number: int) -> int:
    return 2 * number


@chidori.effect
async def refuse(order: str) -> None:
    raise KeyError(order)


@chidori.agent
async def main(kind: str, text: str = "") -> object:
    match kind:
        case "effects":
            return await asyncio.gather(*map(double, range(3)))
        case "prompt":
            return await chidori.prompt(text)
        case "input":
            return await chidori.input(text)
        case "signal":
            return (await chidori.signal("go", timeout=3600)).payload
        case "timer":
            await asyncio.sleep(0.05)
            return (await chidori.signal("never", timeout=3)).timed_out
        case "threads":
            return await asyncio.gather(*(asyncio.to_thread(len, word) for word in ("a", "bb")))
        case "children":
            files = ("mixed.py", "mixed.ts", "mixed.star")
            calls = (chidori.call_agent(file, kind="prompt", text=text) for file in files)
            return await asyncio.gather(*calls)
    return await refuse(text)
