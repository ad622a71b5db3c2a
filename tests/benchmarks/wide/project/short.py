import chidori


@chidori.agent
async def main(ask: bool = False, event: dict | None = None) -> str:
    reply = await chidori.prompt("Say something.")
    return await chidori.input("Send it?") if ask else reply
