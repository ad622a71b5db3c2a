"""An agent that makes the prompts that it is given, for the tests of providers."""

from support.model_server import ToolCall

ASKS = """
@chidori.tool
def weather(city: str = "here") -> str:
    '''Report the weather.'''
    return f"sunny in {city}"

@chidori.agent
async def main(prompts: list[dict]):
    async def ask(tools=False, **options):
        try:
            return await chidori.prompt("Hello", tools=[weather] if tools else [], **options)
        except chidori.ModelError as error:
            return f"ModelError: {error}"
    return [await ask(**options) for options in prompts]
"""

TWO_CALLS = [ToolCall("weather", {"city": "Oslo"}, "a"), ToolCall("weather", {"city": "東京"}, "b")]


async def ask(project, *prompts):
    view = await project.run({"prompts": list(prompts or [{}])})
    assert view.status == "completed", view.error
    return view.output
