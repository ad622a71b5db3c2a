"""Annotations as today's Python writes them convert values and describe tools."""

import json
import sys

import pytest

from support.fake_model import Fake, calls, says

# Every type names `Point` before it is defined.
TYPES = """
import attrs, dataclasses, functools
from typing import TYPE_CHECKING, Annotated, NamedTuple, NotRequired, ReadOnly, TypedDict

if TYPE_CHECKING:
    from sqlite3 import Connection

type Pair[T] = tuple[T, T]
type Tree[T] = T | list[Tree[T]]
type Many[T = Point] = list[T]

@dataclasses.dataclass
class Box[T = Point]:
    item: T

@attrs.define
class Line:
    ends: list[Point]

class Shape(TypedDict):
    at: ReadOnly[Point]
    inner: ReadOnly[NotRequired[Shape]]

class Pin(NamedTuple):
    at: Point
    label: str

def logged(function):
    @functools.wraps(function)
    def call(*args, **options):
        return function(*args, **options)
    return call
"""
POINT = """
@dataclasses.dataclass
class Point:
    x: int

@dataclasses.dataclass
class Crate(Box[list[Point]]):
    pass
"""
P = {"type": "object", "properties": {"x": {"type": "integer"}}, "required": ["x"]}


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def results(model):
    return [block["content"] for block in model.requests[-1].messages[-1]["content"]]


@pytest.mark.parametrize("future", ["", "from __future__ import annotations\n"])
async def test_values_come_back_as_the_types_that_their_annotations_name(project, future):
    body = """
@chidori.effect
@logged
def echo(
    pair: Pair[Point], tree: Tree[Point], many: Many, box: Box, crate: Crate, line: Line,
    shape: Shape, pin: Pin,
) -> tuple[Pair[Point], Tree[Point], Many, Box, Crate, Line, Shape, Pin]:
    return pair, tree, many, box, crate, line, shape, pin

@chidori.effect
@functools.cache
def cached(x: int) -> Point:
    return Point(x)

@chidori.agent
@logged
async def main(p: Point) -> Connection:
    sent = (p, p), [p, [p]], [p], Box(p), Crate([p]), Line([p]), {"at": p}, Pin(p, "a")
    await chidori.prompt("Hello", tools=[echo])
    return repr(await echo(*sent)) == repr(sent) and await cached(1) == p
"""
    project.write("agent.py", f"{future}import chidori\n{TYPES}{body}{POINT}")
    model = Fake(says("Hi."))

    assert await project.output({"p": {"x": "1"}}, plugins=[model]) is True

    schema = model.requests[0].tools[0]["parameters"]
    points = {"type": "array", "items": P}
    tree = {"anyOf": [P, {"type": "array", "items": {"$ref": "#/$defs/Tree_Point"}}]}
    shape = record(at=P, inner={"$ref": "#/$defs/Shape"}) | {"required": ["at"]}
    two = {"type": "array", "minItems": 2, "maxItems": 2}
    assert schema["$defs"] == {"Tree_Point": tree, "Shape": shape}
    assert schema["properties"] == {
        "pair": two | {"items": {"anyOf": [P]}},
        "tree": tree,
        "many": points,
        "box": record(item=P),
        "crate": record(item=points),
        "line": record(ends=points),
        "shape": shape,
        "pin": two
        | {"items": {"anyOf": [P, {"type": "string"}]}, "description": "In order: at, label."},
    }


async def test_a_name_for_type_checkers_is_an_error_only_where_it_converts_something(project):
    body = """
@chidori.tool
def find(db: Connection, p: Point) -> list[Connection]:
    return repr(p)

@dataclasses.dataclass
class Holder:
    db: Connection

@chidori.agent
async def main():
    await chidori.prompt("Hello", tools=[functools.partial(find, None)])
    errors = []
    for options in {"tools": [find]}, {"output": Holder}:
        try:
            await chidori.prompt("Hello", **options)
        except chidori.UsageError as error:
            errors.append(str(error))
    return errors
"""
    project.agent(TYPES + body + POINT)
    model = Fake(calls(("find", {"p": {"x": 1}})), says("Done."))

    for_tool, for_output = await project.output(plugins=[model])

    assert results(model) == ["Point(x=1)"]
    for error in for_tool, for_output:
        assert "'Connection' is not defined" in error
        assert "outside `if TYPE_CHECKING`" in error


async def test_a_pydantic_field_describes_limits_and_fills_in_a_parameter(project):
    project.agent("""
        from typing import Annotated
        from pydantic import Field, PositiveInt

        @chidori.tool
        def search(
            query: str = Field(description="Words.", pattern="^[a-z]+$"),
            limit: Annotated[int, Field(le=10)] = 5,
            page: PositiveInt | None = None,
            tags: list[str] = Field(default_factory=list, max_length=1),
        ):
            return [query, limit, page, tags]

        @chidori.effect
        def count(n: int = Field(3, ge=1), most: int = Field(None)) -> list:
            return [n, most]

        @chidori.agent
        async def main(word: str = Field("tea")):
            await chidori.prompt("Hello", tools=[search, count])
            return [await search(word), await count()]
    """)
    wrong = {"query": "A", "limit": 11, "page": 0, "tags": ["a", "b"]}
    uses = ("search", {"query": "a"}), ("count", {}), ("search", wrong), ("search", {})
    model = Fake(calls(*uses), says("Done."))

    assert await project.output(plugins=[model]) == [["tea", 5, None, []], [3, None]]

    assert model.requests[0].tools[0]["parameters"] == record(
        query={"type": "string", "pattern": "^[a-z]+$", "description": "Words."},
        limit={"type": "integer", "maximum": 10},
        page={"anyOf": [{"type": "integer", "exclusiveMinimum": 0}, {"type": "null"}]},
        tags={"type": "array", "items": {"type": "string"}, "maxItems": 1},
    ) | {"required": ["query"]}
    found, counted, refused, missing = results(model)
    assert [json.loads(found), json.loads(counted)] == [["a", 5, None, []], [3, None]]
    assert refused.splitlines()[1:] == [
        "  query: expected a match for ^[a-z]+$, got 'A'",
        "  limit: expected at most 10, got 11",
        "  page: expected more than 0, got 0",
        "  tags: expected a length of at most 1, got ['a', 'b']",
    ]
    assert "query: missing" in missing


async def test_a_reply_is_corrected_until_it_fits_a_closed_typed_dict(project):
    project.agent("""
        from typing_extensions import TypedDict

        class Scores(TypedDict, extra_items=int):
            pass

        class Report(TypedDict, closed=True):
            scores: Scores

        @chidori.agent
        async def main():
            return await chidori.prompt("Hello", output=Report)
    """)
    model = Fake(says('{"other": 1}'), says('{"scores": {"a": "1"}}'))

    assert await project.output(plugins=[model]) == {"scores": {"a": 1}}

    correction = model.requests[1].messages[-1]["content"][0]["text"]
    assert "unknown; Report has scores (at other)" in correction
    assert "a required field is missing (at scores)" in correction


if sys.version_info >= (3, 15):

    async def test_frozen_dicts_cross_and_a_sentinel_means_not_given(project):
        project.agent("""
            import dataclasses

            UNSET = sentinel("UNSET")

            @dataclasses.dataclass
            class Patch:
                name: str | None | UNSET = UNSET

            @chidori.effect
            def echo(patches: frozendict[str, Patch], keyed: set[frozendict[str, int]], n: int | UNSET = UNSET) -> str:
                return repr((patches, keyed, n))

            @chidori.agent
            async def main():
                await chidori.prompt("Hello", tools=[echo])
                sent = frozendict(a=Patch(), b=Patch(None)), {frozendict(a=1)}, UNSET
                return await echo(*sent) == await echo(*sent[:2]) == repr(sent)
        """)
        model = Fake(says("Hi."))

        assert await project.output(plugins=[model]) is True
        assert model.requests[0].tools[0]["parameters"]["properties"]["n"] == {"type": "integer"}
