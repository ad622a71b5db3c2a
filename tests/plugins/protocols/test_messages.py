"""Messages and attachments, in every protocol."""

import base64
import json

import pytest

from chidori import ModelError
from support.model_server import (
    assistant,
    complete,
    user,
)
from support.protocols import PARAMS, RESULT, USE, every_protocol, turns

BYTES = b"\x89\xff\x00?"
ENCODED = base64.b64encode(BYTES).decode()
URL = "https://files.example/a"
IMAGE = {"type": "image", "data": BYTES, "media_type": "image/png"}
PDF = {"type": "pdf", "data": BYTES, "media_type": "application/pdf", "name": "Terms"}
IMAGE_LINK, PDF_LINK = {"type": "image", "url": URL}, {"type": "pdf", "url": URL}
IMAGE_DATA = f"data:image/png;base64,{ENCODED}"
PDF_FILE = {"filename": "Terms.pdf", "file_data": f"data:application/pdf;base64,{ENCODED}"}


def source(media_type):
    return {"source": {"type": "base64", "media_type": media_type, "data": ENCODED}}


@pytest.mark.parametrize(
    ("provider", "block", "part"),
    [
        ("openai", IMAGE, {"type": "image_url", "image_url": {"url": IMAGE_DATA}}),
        ("openai", IMAGE_LINK, {"type": "image_url", "image_url": {"url": URL}}),
        ("openai", PDF, {"type": "file", "file": PDF_FILE}),
        (
            "openrouter",
            PDF_LINK,
            {"type": "file", "file": {"filename": "document.pdf", "file_data": URL}},
        ),
        ("responses", IMAGE, {"type": "input_image", "image_url": IMAGE_DATA, "detail": "auto"}),
        ("responses", IMAGE_LINK, {"type": "input_image", "image_url": URL, "detail": "auto"}),
        ("responses", PDF, {"type": "input_file", **PDF_FILE}),
        ("responses", PDF_LINK, {"type": "input_file", "file_url": URL}),
        ("anthropic", IMAGE, {"type": "image", **source("image/png")}),
        ("anthropic", IMAGE_LINK, {"type": "image", "source": {"type": "url", "url": URL}}),
        ("anthropic", PDF, {"type": "document", "title": "Terms", **source("application/pdf")}),
        ("anthropic", PDF_LINK, {"type": "document", "source": {"type": "url", "url": URL}}),
    ],
)
async def test_an_attachment_is_sent_as_its_protocol_spells_it(sent, provider, block, part):
    assert turns(await sent(provider, user(block)))[0]["content"] == [part]


@pytest.mark.parametrize(
    ("provider", "message", "says"),
    [
        ("compat", user(PDF_LINK), "cannot take a PDF by its URL.*attach its bytes"),
        ("responses", user(IMAGE | {"media_type": "image/tiff"}), "image/tiff. Convert"),
        ("anthropic", user(IMAGE | {"media_type": "image/tiff"}), "image/tiff. Convert"),
        *((provider, assistant(IMAGE), "Put it in a user message") for provider in PARAMS),
        *(
            (provider, user({"type": "audio"}), "cannot hold a 'audio' block")
            for provider in PARAMS
        ),
    ],
)
async def test_what_an_api_cannot_take_is_refused_unsent(server, provider, message, says):
    with pytest.raises(ModelError, match=says):
        await complete(server.env(provider), message)

    assert server.requests == []


@every_protocol
async def test_neighbours_of_one_role_are_joined_with_results_first(sent, provider):
    apart = [
        user("a"),
        user(IMAGE),
        assistant("b"),
        user(),
        assistant(USE),
        user("c"),
        user(RESULT),
    ]
    joined = [user("a", IMAGE), assistant("b", USE), user(RESULT, "c")]

    body = await sent(provider, *apart)

    assert body == await sent(provider, *joined)
    assert json.dumps(body).index('"Sunny."') < json.dumps(body).index('"c"')


async def test_text_that_is_not_valid_unicode_is_still_sent(sent):
    assert turns(await sent("compat", user("a\udc80")))[0]["content"] == "a\udc80"
