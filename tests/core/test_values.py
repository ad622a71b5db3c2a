"""What crosses between an agent, its effects and the journal comes back as it went."""

import datetime
import decimal
import json
import math
import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chidori.plugin import json_text, pack, plain, unpack

any_text = st.text(st.characters()) | st.sampled_from(["$bytes", "$dict", "$str", "\ud800"])
scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.integers(-(2**200), 2**200),
    st.floats(allow_nan=False),
    any_text,
    st.binary(),
    st.datetimes(),
    st.dates(),
    st.timedeltas(),
    st.uuids(),
    st.decimals(allow_nan=False),
)
values = st.recursive(
    scalars | st.sets(scalars, max_size=3),
    lambda inner: (
        st.lists(inner, max_size=4) | st.dictionaries(any_text | scalars, inner, max_size=4)
    ),
    max_leaves=12,
)


@settings(max_examples=300)
@given(values)
def test_any_supported_value_survives_json(value):
    stored = json.dumps(pack(value), allow_nan=False, ensure_ascii=False).encode()

    assert unpack(json.loads(stored)) == value
    json.loads(json_text(plain(pack(value))).encode())


@pytest.mark.parametrize(
    "expression",
    [
        r'"a\u2028b\u2029c\x85\r\n"',
        r'"a\x00b"',
        r'"lone \ud83d surrogate"',
        "10**30",
        "-(10**5000)",
        r'b"\xff\x00binary"',
        '"twenty megabytes … " * 1_100_000',
        '{1: "a", (2, 3): {"$bytes": "not bytes"}}',
        "[math.inf, -0.0, 1.0, 1, True]",
        '[decimal.Decimal("1.10"), uuid.UUID(int=1), datetime.date(2020, 2, 29), {1, 2}]',
    ],
    ids=lambda expression: expression[:20],
)
async def test_awkward_results_replay_unchanged(project, expression):
    project.agent(f"""
        import datetime, decimal, math, uuid

        @chidori.effect
        def make():
            return {expression}

        @chidori.effect
        def echo(value):
            return value

        @chidori.agent
        async def main():
            return await echo(await make())
    """)
    expected = eval(expression, {m.__name__: m for m in (datetime, decimal, math, uuid)})

    output = await project.output()

    same = output == expected and type(output) is type(expected)
    assert same
    async with project.open() as engine:
        exported = json.loads(json_text((await engine.recording("last")).checkpoint()))
        await engine.verify(engine.read_checkpoint(exported), "agent.py")


async def test_annotated_records_come_back_as_their_classes(project):
    project.agent("""
        import dataclasses, datetime, enum, typing, attrs, pydantic

        class Size(enum.Enum):
            SMALL = "s"

        @attrs.frozen
        class Item:
            size: Size
            pair: tuple[int, str]

        class Address(pydantic.BaseModel):
            since: datetime.date

        class Extra(typing.TypedDict):
            tags: set[str]

        class Point(typing.NamedTuple):
            x: int

        @dataclasses.dataclass
        class Order:
            items: list[Item]
            address: Address | None
            extra: Extra
            counts: dict[int, float]
            at: Point
            either: int | str
            parent: "Order | None" = None

        @chidori.effect
        def echo(order: Order) -> Order:
            assert isinstance(order.items[0].size, Size)
            return order

        @chidori.agent
        async def main():
            address = Address(since=datetime.date(2020, 1, 1))
            order = Order([Item(Size.SMALL, (1, "a"))], address, {"tags": {"x"}}, {1: 2.0}, Point(1), "7")
            order = dataclasses.replace(order, parent=order)
            return await echo(order) == order
    """)

    assert await project.output() is True


@pytest.mark.parametrize(
    ("annotation", "value", "words"),
    [
        ("", "object()", "make ran, but its result cannot be recorded: a object"),
        ("", "Box(1)", "a Box cannot be written"),
        (" -> dict", "{'box': Box(1)}", "a Box cannot be written"),
        (" -> list[object]", "[Box(1)]", "a Box would not come back"),
        (" -> str", "None", "expected str, got None"),
        (" -> list[str]", "'ab'", "expected list[str], got 'ab'"),
        ("", "(lambda x: x.append(x) or x)([])", "contains itself"),
    ],
)
async def test_a_result_that_cannot_round_trip_is_refused_by_name(
    project, annotation, value, words
):
    project.agent(f"""
        import dataclasses

        @dataclasses.dataclass
        class Box:
            n: int

        @chidori.effect
        def make(){annotation}:
            return {value}

        @chidori.agent
        async def main():
            await make()
    """)

    assert words in (await project.run()).error


async def test_an_argument_that_cannot_round_trip_is_refused_before_the_effect_runs(project):
    project.agent("""
        @chidori.effect
        def use(client) -> None:
            tally("ran")

        @chidori.agent
        async def main():
            await use(asyncio.Lock())
    """)

    assert "The argument `client` of use cannot be recorded: a Lock" in (await project.run()).error
    assert project.tally() == []


async def test_an_exception_comes_back_as_its_class_or_a_named_stand_in(project):
    project.agent("""
        import json

        class Declined(Exception):
            def __init__(self, code, *, retry):
                super().__init__(f"declined with {code}")
                self.code, self.retry, self.client = code, retry, object()

        @chidori.effect
        def fail(how: str) -> None:
            if how == "own":
                raise Declined(51, retry=True)
            if how == "file":
                open("/nonexistent/file")
            if how == "json":
                json.loads("{")
            if how == "group":
                raise ExceptionGroup("both", [KeyError("k"), ValueError(1)])
            if how == "exit":
                raise SystemExit(3)
            import configparser
            raise configparser.NoSectionError("db")

        @chidori.agent
        async def main():
            async def error_of(how):
                try:
                    await fail(how)
                except Exception as error:
                    return error
            own, file, bad, group, exit, unloaded = [
                await error_of(how) for how in ["own", "file", "json", "group", "exit", "unloaded"]
            ]
            return [
                [type(own) is Declined, str(own), own.code, own.retry],
                [type(file) is FileNotFoundError, file.errno, file.filename],
                [type(bad) is json.JSONDecodeError, bad.pos],
                [repr(error) for error in group.exceptions],
                type(exit).__name__,
                [type(unloaded).__name__, isinstance(unloaded, chidori.RemoteError), str(unloaded)],
            ]
    """)

    assert await project.output() == [
        [True, "declined with 51", 51, True],
        [True, 2, "/nonexistent/file"],
        [True, 1],
        ["KeyError('k')", "ValueError(1)"],
        "SystemExit",
        ["NoSectionError", True, "No section: 'db'"],
    ]


TYPED = """
import datetime, typing

@chidori.agent
async def main(
    n: int = 0, on: bool = True, text: str = "", tags: list[str] | None = None,
    day: datetime.date | None = None, level: typing.Literal[1, 2] = 1, raw=None,
):
    return repr([n, on, text, tags, day and day.day, level, raw])
"""


async def test_input_is_converted_by_annotation(project):
    project.agent(TYPED)
    input = {"n": "3", "on": "False", "text": "5", "tags": '["a"]', "day": "2027-01-02"}

    output = await project.output(input | {"level": "2", "raw": "3"})

    assert output == "[3, False, '5', ['a'], 2, 2, '3']"


async def test_bad_input_lists_every_problem(project):
    project.agent(TYPED)

    view = await project.run({"n": "three", "on": "maybe", "tags": "ab", "nn": 1})

    assert view.error.splitlines() == [
        "invalid input:",
        "  n: expected int, got 'three'",
        "  on: expected bool, got 'maybe'",
        "  tags: expected list[str], got 'ab'",
        "  nn: unknown; main takes n, on, text, tags, day, level, raw",
    ]


async def test_a_step_may_be_any_callable(project):
    project.agent("""
        import functools

        class Pair:
            def __call__(self) -> tuple[int, int]:
                return 1, 2

        @chidori.agent
        async def main():
            bodies = [int, "abc".upper, functools.partial(max, 1, 2), Pair()]
            return repr([await chidori.step("each", body) for body in bodies])
    """)

    assert await project.output() == "[0, 'ABC', 2, (1, 2)]"
