"""A value that is converted by its annotation arrives equal, or is refused."""

import pytest

RECORDS = """
import collections.abc, dataclasses, datetime, enum, os, pathlib, typing, pydantic, typing_extensions

T = typing.TypeVar("T")
DAY = datetime.date(2020, 1, 1)

class Colour(enum.StrEnum):
    RED = "red"

class Size(enum.Enum):
    SMALL = "s"

Sizes = typing_extensions.TypeAliasType("Sizes", list[Size])

class Model(pydantic.BaseModel, extra="forbid"):
    meta: dict[typing.Any, typing.Any] = {}
    renamed: int = pydantic.Field(0, serialization_alias="other")
    data: bytes = b""
    url: pydantic.HttpUrl | None = None

    @pydantic.computed_field
    def double(self) -> int:
        return self.renamed * 2

class Guarded(pydantic.BaseModel):
    password: pydantic.SecretStr | None = None
    hidden: int = pydantic.Field(0, exclude=True)

class Base(pydantic.BaseModel):
    a: int | None = None
    b: int | None = None

class Loose(pydantic.BaseModel, use_enum_values=True):
    size: Size = Size.SMALL

    def __eq__(self, other):
        return Size(self.size) is Size(other.size)

class Sub(Base):
    c: int

class Holder(pydantic.BaseModel):
    item: Base

@dataclasses.dataclass(frozen=True)
class Ticket:
    id: str = dataclasses.field(init=False, default_factory=lambda: os.urandom(8).hex())
    owner: str = None

@dataclasses.dataclass
class Price:
    cents: int

    def __post_init__(self):
        self.cents *= 100

@dataclasses.dataclass
class Box(typing.Generic[T]):
    item: T
"""


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        ("Model", "Model(meta={'day': DAY, 1: {2}})"),
        ("Model", "Model(renamed=3, url='https://example.com')"),
        ("Model", r"Model(data=b'\xff')"),
        ("Loose", "Loose()"),
        ("Sizes", "[Size.SMALL]"),
        ("Base | Sub", "Sub(c=1)"),
        ("list[Ticket]", "[Ticket(), Ticket('ada')]"),
        ("Box", "Box(1)"),
        ("list[T]", "[1]"),
        ("list[int] | list[str]", "['007']"),
        ("typing.Literal[1, '1']", "'1'"),
        ("dict[tuple[int, int], set[tuple[str, str]]]", "{(1, 2): {('a', 'b')}}"),
        ("collections.abc.Iterable[Size]", "[Size.SMALL]"),
        ("str | os.PathLike", "pathlib.Path('a')"),
        ("str", "Colour.RED"),
    ],
)
async def test_a_value_reaches_an_effect_and_returns_equal(project, annotation, value):
    project.agent(f"""{RECORDS}
@chidori.effect
def echo(value: {annotation}) -> {annotation}:
    return value

@chidori.agent
async def main():
    value = {value}
    return await echo(value) == value
""")

    assert await project.output() is True


@pytest.mark.parametrize(
    ("annotation", "value", "words"),
    [
        ("Guarded", "Guarded(password='hunter2')", "`Guarded.password` would come back changed"),
        ("Guarded", "Guarded(hidden=3)", "`Guarded.hidden` would come back changed"),
        ("str", "pydantic.SecretStr('hunter2')", "a SecretStr cannot be written"),
        ("Holder", "Holder(item=Sub(c=1))", "a Sub would not come back"),
        ("Price", "Price(2)", "`Price.cents` would come back changed"),
        ("set[Ticket]", "{Ticket()}", "cannot be written as JSON and read back"),
        ("[str]", "['a']", "write a type such as list[str]"),
        ("dict[str, any]", "{'a': 1}", "write a type such as list[str]"),
        ("str", "asyncio.sleep(0)", "Is an `await` missing?"),
    ],
)
async def test_a_value_that_would_arrive_changed_is_refused(project, annotation, value, words):
    project.agent(f"""{RECORDS}
@chidori.effect
def use(value: {annotation}) -> None:
    tally("ran")

@chidori.agent
async def main():
    await use({value})
""")

    assert words in (await project.run()).error
    assert project.tally() == []


async def test_a_partial_update_still_knows_which_fields_were_set(project):
    project.agent(f"""{RECORDS}
@chidori.effect
def patch(changes: Base, limit: int = None) -> dict:
    return changes.model_dump(exclude_unset=True)

@chidori.agent
async def main():
    return [await patch(Base(a=1)), await patch(Base(b=None), None)]
""")

    assert await project.output() == [{"a": 1}, {"b": None}]


async def test_input_cannot_set_a_field_that_the_constructor_does_not_take(project):
    project.agent(f"""{RECORDS}
@chidori.agent
async def main(ticket: Ticket):
    return len(ticket.id)
""")

    assert await project.output({"ticket": {"id": "mine"}}) == 16


async def test_an_effects_validation_error_is_caught_as_pydantics(project):
    project.agent(f"""{RECORDS}
@chidori.effect
def load() -> Sub:
    return Sub(c="many")

@chidori.agent
async def main():
    try:
        await load()
    except pydantic.ValidationError as error:
        return [error.title, *([each["type"], each["loc"]] for each in error.errors())]
""")

    assert await project.output() == ["Sub", ["int_parsing", ["c"]]]
