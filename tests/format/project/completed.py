"""Records every kind of value and read, a failure, a secret and a text that comes back."""

import datetime
import decimal
import os
import pathlib
import uuid

import chidori


@chidori.effect
def echo(value):
    return value


@chidori.effect
def refuse(order: str) -> None:
    chidori.log("refusing", order=order)
    raise KeyError(order)


@chidori.agent
async def main() -> dict:
    moment = datetime.datetime(2020, 2, 29, 12, tzinfo=datetime.UTC)
    values = [
        *(2**80, float("inf"), "\ud800", "é\u2028", b"text", b"\xff", {1, 2}, {1: "one"}),
        *(moment, moment.date(), moment.time(), datetime.timedelta(1, 2)),
        *(decimal.Decimal("1.10"), uuid.UUID(int=7), pathlib.Path("a/b"), {"$int": "plain"}),
    ]
    notes = pathlib.Path("notes.txt").read_text()
    try:
        await refuse("A1")
    except KeyError as error:
        failure = repr(error)
    return {
        "values": repr(await echo(values)),
        "shared": [await echo(notes), await echo(f"Before. {notes[20:]} After.")],
        "failure": failure,
        "region": os.environ["SHOP_REGION"],
        "echoed": await echo(os.environ["SHOP_API_KEY"]) == os.environ["SHOP_API_KEY"],
        "step": await chidori.step("sum", lambda: sum(range(10))),
        "reply": await chidori.prompt(notes, system="Be brief."),
    }
