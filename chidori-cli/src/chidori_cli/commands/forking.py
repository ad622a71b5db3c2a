"""`chidori fork` and `chidori diff`."""

from pathlib import Path
from typing import Any

import click

import chidori
from chidori.plugin import json_text
from chidori_cli import options
from chidori_cli.attending import Attendant
from chidori_cli.inputs import json_or_text, text_argument
from chidori_cli.terminal import calls
from chidori_cli.terminal.tables import Column, print_table
from chidori_cli.terminal.text import count, dollars, inert, one_line, say, show_json

_MARKS = {
    "same": (" ", None),
    "changed": ("~", "yellow"),
    "removed": ("-", "red"),
    "added": ("+", "green"),
}


@click.command()
@options.id_argument
@click.argument("seq", type=click.IntRange(1))
@click.option("--result", help="The call's result instead: JSON, @FILE.json or plain text.")
@click.option("--prompt", help="Ask this instead: text or @FILE.")
@click.option("--model", help="Ask this model instead.")
@click.option(
    "--agent", type=click.Path(path_type=Path), help="Run this file, not the recorded source."
)
@options.dir_option
@options.trace_option
@options.verbose_option
@options.policy_options
@options.asynchronous
async def fork(
    run_id: str,
    seq: int,
    result: str | None,
    prompt: str | None,
    model: str | None,
    agent: Path | None,
    dir: Path | None,
    **how: Any,
) -> int:
    """Ask "what if?": start a new run from call SEQ of another, with that call edited.

    Later calls that the edit does not affect are reused. No side effect runs unasked.
    """
    options.at_most_one(result=result is not None, prompt=prompt is not None)
    options.at_most_one(result=result is not None, model=model is not None)
    edit: dict[str, Any] = {"prompt": prompt and text_argument(prompt), "model": model}
    if result is not None:
        edit = {"result": json_or_text(result, "--result")}

    async def begin(engine: chidori.Engine) -> chidori.Run:
        forked = await engine.fork(run_id, seq, agent=agent and agent.absolute(), **edit)
        say(f"Run id: {forked.id}")
        return forked

    return await Attendant(await options.folder_of(run_id, dir), **how).attend(begin)


@click.command()
@click.argument("first", metavar="ID")
@click.argument("second", metavar="[OTHER]", required=False)
@options.dir_option
@click.option("--json", "as_json", is_flag=True, help="Print every row as JSON.")
@options.asynchronous
async def diff(first: str, second: str | None, dir: Path | None, as_json: bool) -> None:
    """Show how two runs differ. A fork by itself is compared with its parent."""
    async with chidori.open(await options.folder_of(first, dir)) as engine:
        right = await engine.recording(second or first)
        if second is None and right.view.forked_from is None:
            raise click.UsageError(
                f"Run {right.id} is not a fork, so name another to compare it with."
            )
        left = await engine.recording(first if second else (right.view.forked_from or {})["run_id"])
    rows = left.diff(right)
    outcomes = [
        {
            "run_id": each.id,
            "status": each.view.status,
            "output": each.view.output,
            "error": each.view.error,
        }
        for each in (left, right)
    ]
    if as_json:
        show_json(
            {"left": outcomes[0], "right": outcomes[1], "rows": [row._asdict() for row in rows]}
        )
        return
    same = next((index for index, row in enumerate(rows) if row.kind != "same"), len(rows))
    print(f"--- {left.id}\n+++ {right.id}\nThe first {count(same, 'call')}: the same.")
    lines = [
        (mark, record)
        for row in rows[same:]
        for mark, record in (
            [("removed", row.left), ("added", row.right)]
            if row.kind == "changed"
            else [(row.kind, row.right or row.left)]
        )
        if record
    ]
    if lines:
        columns = [
            Column(""),
            Column("seq", right=True),
            Column("function"),
            Column("call", flexible=True),
            Column("result", flexible=True),
            Column(""),
        ]
        print_table(
            columns,
            [_line(kind, record) for kind, record in lines],
            [_MARKS[kind][1] for kind, _ in lines],
        )
    for sign, each in (("-", left), ("+", right)):
        view = each.view
        outcome = view.error or view.waiting_for or json_text(each.checkpoint()["output"])
        print(inert(f"{sign} {view.status}, cost {dollars(view.cost)}: {one_line(outcome, 300)}"))


def _line(kind: str, record: calls.Record) -> list[str]:
    return [
        _MARKS[kind][0],
        str(record["seq"]),
        record["function"],
        calls.subject(record),
        calls.outcome(record),
        "" if kind == "removed" else calls.origin(record),
    ]
