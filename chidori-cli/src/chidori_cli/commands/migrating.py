"""The command that copies one store into another."""

import contextlib
import os
from collections import Counter
from pathlib import Path

import click

import chidori
from chidori_cli import options
from chidori_cli.terminal.text import count, say


@click.command()
@click.argument("source")
@click.argument("target")
@options.asynchronous
async def migrate(source: str, target: str) -> int:
    """Copy runs, open ones too, with their agents' state and memory to another store.

    SOURCE and TARGET are each a store's URL, or a folder that holds .chidori/. Nothing is removed
    or overwritten, so it is safe to run again. Stop the servers on SOURCE first.
    """
    if "://" not in source and not (_folder(source) / ".chidori").is_dir():
        raise chidori.ConfigError(
            f"There is no .chidori/ in {source}. Name the folder that holds it, or a store's URL."
        )
    tally: Counter[tuple[str, str]] = Counter()
    async with _open(source) as origin, _open(target) as destination:
        if str(origin.services.store) == str(destination.services.store):
            raise chidori.ConfigError("SOURCE and TARGET are the same store. Name two.")
        async for copy in origin.copy_to(destination):
            tally[copy.outcome, copy.kind] += 1
            if copy.problem is not None:
                say(f"The {copy.kind} {copy.name} was not copied. {copy.problem}")
    titles = {"copied": "Copied", "present": "Already there", "failed": "Not copied"}
    for outcome, title in titles.items():
        kinds = [count(n, kind) for (each, kind), n in sorted(tally.items()) if each == outcome]
        if kinds or outcome == "copied":
            print(f"{title}: {', '.join(kinds) or 'nothing'}")
    if tally["copied", "open run"]:
        say("Open runs are now in both stores. Use only TARGET, or their effects would run twice.")
    return int(any(outcome == "failed" for outcome, _ in tally))


def _folder(name: str) -> Path:
    return Path(name).parent if Path(name).name == ".chidori" else Path(name)


def _open(store: str) -> contextlib.AbstractAsyncContextManager[chidori.Engine]:
    is_url = "://" in store
    env = {**os.environ, "CHIDORI_RUN_STORE": store if is_url else ""}
    return chidori.open(Path() if is_url else _folder(store), env=env)
