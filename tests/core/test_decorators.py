"""The decorators, on the kinds of callable that programs really have."""

import pytest

from support.fake_model import Fake, calls, says


@pytest.mark.parametrize("wraps", ["@functools.wraps(function)", ""])
async def test_a_decorator_above_the_agent_is_not_skipped(project, wraps):
    project.agent(f"""
        import functools

        def doubled(function):
            {wraps}
            async def wrapper(**options):
                return 2 * await function(**options)
            return wrapper

        @doubled
        @doubled
        @chidori.agent
        async def main(n: int):
            return n
    """)

    assert await project.output({"n": "3"}) == 12


async def test_one_effect_never_runs_in_place_of_another_of_its_name(project):
    project.agent("""
        @chidori.effect
        def send():
            tally("mail")

        send_mail = send

        @chidori.effect
        def send():
            tally("money")

        @chidori.agent
        async def main():
            await send_mail()
    """)

    view = await project.run()

    assert project.tally() == []
    assert "are named send" in view.error


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("chidori.effect(functools.partial(print, 1))", "Define it with `def`"),
        ("chidori.effect(True)", "options by name"),
        ("chidori.agent(Bot.run)", "is a method"),
        ("await chidori.prompt('a', tools=[chidori.tool(lambda: 1)])", "Define it with `def`"),
        ("await chidori.prompt('a', output=[str])", "such as list[str]"),
        ("await chidori.prompt('a', output={'type': 'object'})", "such as list[str]"),
        ("yield 1", "Return a list"),
    ],
)
async def test_a_misuse_names_its_remedy(project, code, words):
    project.agent(f"""
        import functools

        class Bot:
            def run(self): ...

        @chidori.agent
        async def main():
            {code}
    """)

    assert words in (await project.run()).error


@pytest.mark.parametrize(
    "tool",
    [
        "Shop('ada').orders",
        "functools.partial(orders, user='ada')",
        "functools.partial(orders, 'ada')",
        "chidori.tool(functools.partial(orders.__wrapped__, user='ada'))",
    ],
)
async def test_what_a_tool_has_bound_is_not_the_models_to_give(project, tool):
    project.agent(f"""
        import functools

        class Shop:
            def __init__(self, user):
                self.user = user

            @chidori.tool
            def orders(self, limit: int):
                "List orders."
                return [self.user, limit]

        @chidori.effect
        def orders(user: str, limit: int):
            "List orders."
            return [user, limit]

        @chidori.agent
        async def main():
            return await chidori.prompt("Help.", tools=[{tool}])
    """)
    uses = [("orders", {"limit": "2"}), ("orders", {"limit": 2, "user": "bob"})]
    model = Fake(calls(*uses), says("Done."))

    await project.output(plugins=[model])

    (described,) = model.requests[0].tools
    assert described["description"] == "List orders."
    assert described["parameters"]["properties"] == {"limit": {"type": "integer"}}
    own, other = model.requests[1].messages[-1]["content"]
    assert own["content"] == '["ada", 2]'
    assert "user: unknown" in other["content"]


async def test_a_generic_dataclass_may_be_a_prompts_output(project):
    project.agent("""
        import dataclasses, typing

        T = typing.TypeVar("T")

        @dataclasses.dataclass
        class Page(typing.Generic[T]):
            items: list[T]

        @chidori.agent
        async def main():
            return repr(await chidori.prompt("Count.", output=Page[int]))
    """)
    model = Fake(says('{"items": ["1"]}'))

    assert await project.output(plugins=[model]) == "Page(items=[1])"
    assert model.requests[0].output_schema["properties"]["items"]["items"] == {"type": "integer"}
