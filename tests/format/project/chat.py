import chidori


@chidori.agent
async def main(messages: list[str]) -> dict:
    conversation = chidori.conversation(system="Be brief.")
    for message in messages:
        await conversation.say(message)
    await chidori.log("turn done", turns=len(messages))
    return {"transcript": conversation.history()}
