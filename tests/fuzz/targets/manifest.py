"""A manifest is read, or refused with a ConfigError, whichever way its file was saved."""

import asyncio
import functools
import io
import json
import tempfile
from pathlib import Path

from ruamel.yaml import YAML

import chidori
from chidori_server.application.documents import Document
from chidori_server.application.reading import read_manifest

TEXT = """\
name: shop
agents:
  - &first
    name: report
    agent: a.py
    input: {team: "support", size: 0x10, since: 2020-01-01, rate: 1.5e3, all: [true, ~]}
    schedule: "0 9 * * 1-5"
    timezone: Europe/Berlin
    description: |
      Each morning.
  - <<: *first
    name: desk
    schedule:
    keep_alive: yes
    restart: clean
    max_restarts: 2
routes:
  - {path: /hooks/tickets, agent: desk, signal: ticket}
  - path: /hooks/github
    run: a.py
    verify: {scheme: standard-webhooks, secret_env: [HOOK_SECRET]}
"""
TOKENS = [
    token.encode()
    for token in [
        *"!!set !!binary !!int !!float !!bool !!null !!map !!seq !x *first &first <<: ? - : | >".split(),
        *"[ ] { } , ' \" # \\ud800 \\U99999999 \\x00 0o 0b 0x _ 1:30 .inf .nan = 1e999".split(),
        *("\n", "\t", " ", "\n---\n", "%YAML 1.1\n---\n", "%YAML 1.3\n---\n", "%TAG ! %\n"),
        *("\x85", "\u2028", "\ufeff", "[" * 40, "9" * 5000, "!!int ", "!!float ", "!!bool "),
    ]
]
WORDS = "inputs model backoff_ms verify run stripe github utc @daily a.py . / /health".split()


@functools.cache
def surroundings():
    """An engine can tell whether a file is an agent even after it has closed."""

    async def open_engine():
        async with chidori.open(folder.name, env={"HOOK_SECRET": "c2VjcmV0"}) as engine:
            return engine

    folder = tempfile.TemporaryDirectory()
    Path(folder.name, "a.py").write_text("import chidori\n@chidori.agent\ndef main(): pass\n")
    return folder, asyncio.run(open_engine())


def read(content, suffix):
    """Return the file's data, and the manifest or None. Both are None if it is not even data."""
    folder, engine = surroundings()
    (path := Path(folder.name, f"app.{suffix}")).write_bytes(content)
    data = manifest = None
    try:
        data = Document(path).data
        manifest = read_manifest(path, engine)
    except chidori.ConfigError as error:
        assert str(error).startswith(str(path))
    json.dumps(data, allow_nan=False)
    return data, manifest is not None


@functools.cache
def tree():
    data, accepted = read(TEXT.encode(), "yml")
    assert accepted
    return data


def check(choices):
    choices.one_of([edited_yaml, edited_data, edited_json])(choices)


def edited_yaml(choices):
    content = choices.edit_bytes(TEXT.encode(), TOKENS)
    outcome = read(content, "yml")
    if outcome[0] is not None and content.isascii() and not set(content) & set(b"\r\0"):
        assert read(b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n"), "yml") == outcome


def edited_data(choices):
    edited = choices.edit_tree(tree(), WORDS)
    data, accepted = read(json.dumps(edited, indent=1).encode(), "json")
    if data is not None:
        assert data == edited
        yaml = YAML(typ="safe", pure=True)
        yaml.allow_unicode, yaml.width = False, 10**6
        yaml.dump(edited, text := io.BytesIO())
        assert read(text.getvalue(), "yml") == (data, accepted)


def edited_json(choices):
    content = choices.edit_bytes(json.dumps(tree(), indent=1).encode(), TOKENS)
    if (data := read(content, "json")[0]) is not None:
        assert data == json.loads(content)
