"""Makes a call whose result names the files that it was made from."""

import chidori


@chidori.agent
async def main() -> str:
    return await chidori.template("greeting.j2", name="Ada")
