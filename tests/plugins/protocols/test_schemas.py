"""Output schemas, in every protocol."""

import copy
import json
from typing import Literal

import anthropic
import pydantic
import pytest
from openai.lib._pydantic import to_strict_json_schema

from chidori import ModelError
from chidori.plugin import ModelRequest
from chidori_http.streaming import CLAUDE_DIALECT, OPENAI_DIALECT, strict_schema
from support.model_server import (
    Screen,
    Status,
    assert_fits,
    complete,
    provider_for,
    user,
)
from support.protocols import PARAMS, TOOLS, every_protocol, turns


def record(*required, **fields):
    return {"type": "object", "properties": fields, "required": list(required)}


def closed(schema):
    return schema | {"additionalProperties": False}


TEXT = {"type": "string"}
CITY = record("city", city=TEXT)


class Stop(pydantic.BaseModel):
    city: str = pydantic.Field(description="Where.")
    nights: int | None


class Trip(pydantic.BaseModel):
    stops: list[Stop]
    by: Literal["air", "sea"]
    note: str | None = None


class Tree(pydantic.BaseModel):
    children: list[Tree]


def test_a_plain_class_becomes_what_the_official_sdks_make_of_it():
    schema = Trip.model_json_schema()
    for_claude = copy.deepcopy(schema)
    # That SDK moves a default into the description. Here the system text carries it.
    del for_claude["properties"]["note"]["default"]

    assert strict_schema(schema, OPENAI_DIALECT) == to_strict_json_schema(Trip)
    assert strict_schema(schema, CLAUDE_DIALECT) == anthropic.transform_schema(for_claude)


def test_an_optional_field_is_never_made_nullable_or_made_up():
    fillable = record(
        count={"type": "integer", "default": 1}, tags={"type": "array", "items": TEXT}
    )
    expected = record(count={"type": "integer"}, tags={"type": "array", "items": TEXT})

    assert strict_schema(fillable, OPENAI_DIALECT) == closed(
        expected | {"required": ["count", "tags"]}
    )
    assert strict_schema(fillable, CLAUDE_DIALECT) == closed(expected)
    assert strict_schema(record(nickname=TEXT), OPENAI_DIALECT) is None
    assert strict_schema(record(nickname=TEXT), CLAUDE_DIALECT) == closed(record(nickname=TEXT))


@pytest.mark.parametrize(
    ("field", "for_openai", "for_claude"),
    [
        ({"type": "integer", "minimum": 1}, {"type": "integer", "minimum": 1}, {"type": "integer"}),
        (TEXT | {"format": "uri"}, TEXT, TEXT | {"format": "uri"}),
        ({"const": True}, {"type": "boolean", "enum": [True]}, {"enum": [True]}),
        ({"oneOf": [TEXT, CITY]}, *[{"anyOf": [TEXT, closed(CITY)]}] * 2),
        ({"allOf": [TEXT]}, TEXT, TEXT),
        (
            {"type": "array", "items": TEXT, "minItems": 2, "uniqueItems": True},
            {"type": "array", "items": TEXT, "minItems": 2},
            {"type": "array", "items": TEXT},
        ),
    ],
)
def test_each_api_gets_only_the_keywords_that_it_enforces(field, for_openai, for_claude):
    # The field's name is a keyword too, and must not be taken for one.
    schema = record("default", default=field)

    assert strict_schema(schema, OPENAI_DIALECT) == closed(record("default", default=for_openai))
    assert strict_schema(schema, CLAUDE_DIALECT) == closed(record("default", default=for_claude))


@pytest.mark.parametrize(
    "field",
    [
        {},
        True,
        {"type": "object"},
        {"type": "object", "additionalProperties": TEXT},
        CITY | {"additionalProperties": True},
        {"type": "array"},
        {"type": "array", "prefixItems": [TEXT], "items": TEXT},
        {"allOf": [CITY, CITY]},
        {"enum": [[1]]},
        {"$ref": "#/$defs/Missing"},
    ],
)
def test_a_schema_that_strict_mode_would_narrow_is_not_made_strict(field):
    for dialect in (OPENAI_DIALECT, CLAUDE_DIALECT):
        assert strict_schema(record("it", it=field), dialect) is None


def test_only_openai_takes_a_recursive_schema():
    strict = strict_schema(Tree.model_json_schema(), OPENAI_DIALECT)

    assert strict == to_strict_json_schema(Tree)
    assert strict_schema(Tree.model_json_schema(), CLAUDE_DIALECT) is None


def output_format(body):
    given = body.get("text") or body.get("output_config") or {}
    return given.get("format") or body.get("response_format", {}).get("json_schema")


def system_text(body):
    return (
        body.get("instructions")
        or body.get("system", [{}])[0].get("text")
        or turns(body)[0]["content"]
    )


@every_protocol
@pytest.mark.parametrize("tools", [(), TOOLS])
async def test_a_schema_is_both_enforced_and_told_to_the_model(sent, provider, tools):
    body = await sent(
        provider, model="gpt-6-sol", system="Be brief.", tools=tools, output_schema=CITY
    )

    assert output_format(body)["schema"] == closed(CITY)
    assert output_format(body).get("strict", provider == "anthropic")
    own, _, _, told = system_text(body).split("\n")
    assert (own, json.loads(told)) == ("Be brief.", CITY)


@every_protocol
async def test_a_mapping_is_asked_for_without_strict_mode(sent, provider):
    schema = {"type": "object", "additionalProperties": TEXT}

    body = await sent(provider, output_schema=schema)

    assert "additionalProperties" in system_text(body)
    if provider == "anthropic":
        assert output_format(body) is None
    else:
        assert (output_format(body)["schema"], output_format(body)["strict"]) == (schema, False)


@pytest.mark.parametrize(
    ("model", "enforced"), [("qwen3", False), ("openai/gpt-5", True), ("anthropic/claude-5", True)]
)
async def test_a_schema_never_keeps_an_open_model_from_calling_tools(sent, model, enforced):
    body = await sent("openrouter", model=model, tools=TOOLS, output_schema=CITY, cache=False)

    assert bool(output_format(body)) == enforced
    assert '"city"' in system_text(body)


@pytest.mark.parametrize(
    ("provider", "tried"),
    [
        ("compat", [True, False, None]),
        ("responses", [True, False, None]),
        ("anthropic", [True, None]),
    ],
)
async def test_a_refused_schema_is_loosened_and_only_that_is_remembered(server, provider, tried):
    def picky(request):
        refused = "city" in json.dumps(output_format(request.body))
        return Status(400, "Invalid schema: too complex.") if refused else "{}"

    server.default = picky
    async with provider_for(server.env(provider)) as models:
        for schema in (CITY, CITY, record("name", name=TEXT)):
            await models.complete(
                ModelRequest("m", [user("Hi")], 9, output_schema=schema), Screen()
            )

    formats = map(output_format, server.bodies)
    assert [it and it.get("strict", True) for it in formats] == [*tried, None, True]


@pytest.mark.parametrize(("error", "requests"), [("Too long.", 1), ("Invalid schema for tool.", 3)])
async def test_an_error_that_loosening_does_not_cure_reaches_the_agent(server, error, requests):
    server.default = Status(400, error)

    with pytest.raises(ModelError, match=error):
        await complete(server.env(), output_schema=CITY)

    assert len(server.requests) == requests


@every_protocol
async def test_an_agent_gets_its_own_type_back(project, server, provider):
    project.env |= server.env(provider)
    server.script('{"city": "Oslo", "nights": null}')
    project.agent("""
        import dataclasses

        @dataclasses.dataclass
        class Stop:
            city: str
            nights: int | None = None

        @chidori.agent
        async def main():
            return await chidori.prompt("Where?", output=Stop) == Stop("Oslo")
    """)

    assert await project.output() is True

    (body,) = server.bodies
    assert_fits(PARAMS[provider], body)
    assert output_format(body)["schema"]["additionalProperties"] is False
