"""`branch`: variants run as children, and each one's outcome is reported, not raised."""

from typing import Any

from chidori import UsageError
from chidori.plugin import Call, Child
from chidori_agents.options import agent_file, amount, inward, results_of

MAX_VARIANTS = 16


def branch_id(branch: Child) -> str:
    return f"branch-{branch.seq}-{branch.labels['index']}"


def status_of(branch: Child) -> str:
    return {"waiting": "paused", "stopped": "paused"}.get(branch.status, branch.status)


async def _branch(call: Call) -> list[dict[str, Any]]:
    family, variants = call.run.family, call.args.get("variants")
    if not isinstance(variants, list) or not 0 < len(variants) <= MAX_VARIANTS:
        raise UsageError(f"branch takes a list of 1 to {MAX_VARIANTS} variants.")
    for variant in variants:
        if not isinstance(variant, dict) or not isinstance(variant.get("source"), str):
            raise UsageError(
                f'Each variant needs a `source`, as in {{"source": "a.py"}}; got {variant!r:.80}.'
            )
        agent_file(call, variant["source"])
    if any(each.function == "branch" for each in family.lineage(call.caller)):
        raise UsageError("A branch cannot branch again.")
    width, started = max(1, amount(call.args, "concurrency", 1)), list[int]()

    def running() -> int:
        return sum(family.child(each).status == "running" for each in started)

    for index, variant in enumerate(variants):
        await call.until(lambda: running() < width)
        labels = {"label": variant.get("label") or f"branch-{index}", "index": index}
        input = {} if variant.get("input") is None else variant["input"]
        started.append(await call.start_child(variant["source"], input, index=index, labels=labels))
    await call.until(lambda: not running())
    return [_outcome(family.child(each)) for each in started]


def _outcome(branch: Child) -> dict[str, Any]:
    return {
        "label": branch.labels["label"],
        "branchId": branch_id(branch),
        "status": status_of(branch),
        **results_of(branch),
    }


FUNCTIONS = [inward("branch", _branch)]
