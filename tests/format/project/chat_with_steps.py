import chidori


@chidori.agent
async def main(messages: list[str]) -> dict:
    conversation = chidori.conversation(system="Be brief.")
    for message in messages:
        await conversation.say(await chidori.step("tidy", message.strip))
    return {"transcript": conversation.history()}
