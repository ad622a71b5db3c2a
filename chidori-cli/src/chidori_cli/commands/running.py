"""Commands that make a run go on."""

from pathlib import Path
from typing import Any

import click

import chidori
from chidori_cli import options
from chidori_cli.attending import Attendant
from chidori_cli.inputs import build_input, json_argument, json_or_text, trace_context
from chidori_cli.terminal.text import say, show_json

stream_option = click.option(
    "--stream", is_flag=True, help="Write events to stdout, one JSON object a line."
)


@click.command()
@options.file_argument
@options.input_option
@options.dir_option
@options.model_option
@options.tools_option
@options.budget_options
@options.trace_option
@stream_option
@options.verbose_option
@options.isolate_option
@options.policy_options
@options.asynchronous
async def run(
    file: Path,
    inputs: tuple[str, ...],
    dir: Path | None,
    model: str | None,
    budget: dict[str, float] | None,
    **how: Any,
) -> int:
    """Run an agent and print its output."""
    input = build_input(inputs)

    async def begin(engine: chidori.Engine) -> chidori.Run:
        started = await engine.start(
            file.absolute(), input, model=model, budget=budget, meta=trace_context()
        )
        say(f"Run id: {started.id}")
        return started

    return await Attendant(dir or file.parent, **how).attend(begin)


@click.command()
@options.file_argument
@options.id_argument
@options.dir_option
@click.option(
    "--until-seq",
    type=click.IntRange(0),
    metavar="N",
    help="Keep calls up to N; make later ones afresh.",
)
@click.option("--retry-failed", is_flag=True, help="Make the calls that failed the run again.")
@options.source_options
@click.option("--ci", is_flag=True, help="Only replay, and report as JSON. Exits 3 on divergence.")
@options.model_option
@options.tools_option
@options.budget_options
@options.trace_option
@stream_option
@options.verbose_option
@options.isolate_option
@options.policy_options
@options.asynchronous
async def resume(
    file: Path,
    run_id: str,
    dir: Path | None,
    until_seq: int | None,
    retry_failed: bool,
    source: Any,
    budget: dict[str, float] | None,
    ci: bool,
    model: str | None,
    **how: Any,
) -> int:
    """Replay a run from its journal, and go on from there."""
    options.at_most_one(until_seq=until_seq is not None, retry_failed=retry_failed, ci=ci)
    if ci:
        return await _report_for_ci(file, run_id, dir, source)

    async def begin(engine: chidori.Engine) -> chidori.Run:
        resumed = await engine.resume(
            run_id,
            file.absolute(),
            source=source,
            until_seq=until_seq,
            retry_failed=retry_failed,
            model=model,
            budget=budget,
        )
        say(f"Run id: {resumed.id}")
        return resumed

    return await Attendant(await options.folder_of(run_id, dir, file), **how).attend(begin)


async def _report_for_ci(file: Path, run_id: str, dir: Path | None, source: Any) -> int:
    report: dict[str, Any] = {
        "status": "match",
        "run_id": run_id,
        "calls_expected": 0,
        "calls_replayed": 0,
        "output": None,
    }
    try:
        async with chidori.open(await options.folder_of(run_id, dir, file)) as engine:
            recording = await engine.recording(run_id)
            report |= {"run_id": recording.id, "calls_expected": recording.view.call_count}
            replay = await engine.replay(recording, file.absolute(), source=source)
        report |= {"calls_replayed": replay.calls_replayed, "output": replay.output}
        if replay.difference is not None:
            raise replay.difference
        if replay.error is not None:
            report |= {"status": "error", "error": replay.error}
    except chidori.Divergence as found:
        facts = {name: getattr(found, name) for name in ("kind", "seq", "recorded", "actual")}
        report |= {"status": "diverged", "calls_replayed": found.calls_replayed}
        report["divergence"] = facts | {"message": str(found)}
    except chidori.ChidoriError as error:
        report |= {"status": "error", "error": str(error)}
    show_json(report)
    return {"match": 0, "error": 1, "diverged": 3}[report["status"]]


@click.command()
@options.id_argument
@click.argument("words", nargs=-1, required=True, metavar="ANSWER")
@options.dir_option
@click.option("--question", metavar="QID", help="Which question, when several are open.")
@click.option(
    "--args", "edited", metavar="JSON", help="With allow: the arguments to use, or a new budget."
)
@click.option("--reason", help="With refuse: what the agent is told.")
@click.option("--result", metavar="JSON", help="With supply: the call's result.")
@options.policy_options
@options.asynchronous
async def answer(
    run_id: str,
    words: tuple[str, ...],
    dir: Path | None,
    question: str | None,
    edited: str | None,
    reason: str | None,
    result: str | None,
    policy: str | None,
) -> int:
    """Answer a run's question, and let it go on.

    ANSWER is the response to an input; for an approval it is allow, allow_all, refuse or deny;
    for an effect whose outcome is unknown it is retry, supply or refuse.
    """
    args = None if edited is None else json_argument(edited, "--args")
    supplied = None if result is None else json_argument(result, "--result")

    async def begin(engine: chidori.Engine) -> chidori.Run:
        run = await engine.run(run_id)
        text, questions = " ".join(words), (await run.view()).questions
        if (
            text.lower() == "supply"
            and result is None
            and all(q.kind != "input" for q in questions)
        ):
            raise click.UsageError(
                "supply needs the call's result, as in --result '{\"ok\": true}'."
            )
        await run.answer(text, question=question, args=args, reason=reason, result=supplied)
        return run

    folder = await options.folder_of(run_id, dir)
    return await Attendant(folder, policy=policy, handing_over=True).attend(begin)


@click.command()
@options.id_argument
@click.argument("name")
@click.argument("payload", required=False)
@options.dir_option
@click.option("--from", "sender", help="Who the signal is from.")
@options.policy_options
@options.asynchronous
async def signal(
    run_id: str,
    name: str,
    payload: str | None,
    dir: Path | None,
    sender: str | None,
    policy: str | None,
) -> int:
    """Send a signal to a run. If the run is waiting for it, let it go on.

    PAYLOAD is JSON, @FILE.json, or else plain text.
    """
    value = None if payload is None else json_or_text(payload, "PAYLOAD")

    async def begin(engine: chidori.Engine) -> chidori.Run:
        run = await engine.run(run_id)
        await run.signal(name, value, sender=sender)
        return run

    folder = await options.folder_of(run_id, dir)
    return await Attendant(folder, policy=policy, handing_over=True).attend(begin)


@click.command()
@options.id_argument
@options.dir_option
@click.option("--reason", default="cancelled from the command line")
@options.asynchronous
async def cancel(run_id: str, dir: Path | None, reason: str) -> None:
    """End an open run. Effects that have started are finished and recorded first."""
    async with chidori.open(await options.folder_of(run_id, dir)) as engine:
        run = await engine.run(run_id)
        await run.cancel(reason)
    say(f"Cancelled run {run.id}.")
