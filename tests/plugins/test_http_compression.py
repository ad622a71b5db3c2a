"""A compressed response is read whole, or is a failure."""

import gzip
import random
import zlib
from compression import zstd

import pytest

from support.web_server import WebServer, fetch_each

TEXT = random.Random(0).randbytes(40_000).hex().encode() + b"x" * 600_000
ENCODED = [
    ("gzip", gzip.compress(TEXT)),
    ("GZIP", gzip.compress(TEXT[:9]) + gzip.compress(b"") + gzip.compress(TEXT[9:])),
    ("deflate", zlib.compress(TEXT)),
    ("deflate", zlib.compress(TEXT, wbits=-zlib.MAX_WBITS)),
    ("zstd", zstd.compress(TEXT)),
    ("zstd", zstd.compress(TEXT[:9]) + zstd.compress(TEXT[9:])),
]


@pytest.fixture
def serve(project):
    project.env["CHIDORI_HTTP_ALLOW_HOSTS"] = "127.0.0.1"
    with WebServer() as server:
        yield lambda bodies: [
            server.reply(f"/{n}", body, headers={"Content-Encoding": encoding})
            for n, (encoding, body) in enumerate(bodies)
        ]


async def test_a_whole_body_is_decompressed_and_an_unknown_encoding_is_left_alone(project, serve):
    *whole, empty = await fetch_each(project, *serve([*ENCODED, ("other", TEXT), ("gzip", b"")]))

    assert [each["content"] == TEXT for each in whole] == [True] * 7
    assert empty["content"] == b""


async def test_a_body_that_stops_early_inside_sound_framing_is_a_failure(project, serve):
    cut = [(name, body[:end]) for name, body in ENCODED for end in (1, len(body) // 2, -1)]

    outcomes = await fetch_each(project, *serve(cut))

    assert ["cut short" in each.get("message", "") for each in outcomes] == [True] * len(cut)


async def test_a_captured_client_gets_its_own_error_for_such_a_body(project, serve):
    project.agent("""
        import requests

        @chidori.agent
        def main(url: str):
            try:
                return len(requests.get(url).content)
            except requests.RequestException:
                return "failed"
    """)
    (url,) = serve([("gzip", gzip.compress(TEXT)[:20_000])])

    assert await project.output({"url": url}) == "failed"
