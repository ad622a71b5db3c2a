"""What the fuzzers have found, each as the smallest input that shows it."""

import json

import pytest

import chidori
from chidori.journal import lines
from chidori.plugin import Gate, HostFunction, hookimpl
from chidori_server.application.cron import Cron
from support.stored_runs import ENV_NOW, FOLDER, lay_out

RECORD = {"seq": 1, "function": "log", "args": {}, "result": None}


def checkpoint_of(name):
    return json.loads((FOLDER / f"expected/{name}.json").read_text())["checkpoint"]


@pytest.mark.parametrize(
    "fields",
    [
        {"agent": {}},
        {"input": {"$uuid": "x"}},
        {"input": {"": 1, "$text": 0}},
        {"output": {"$decimal": "x"}, "status": "completed"},
        {"call_log": [RECORD | {"args": {"when": {"$datetime": "2020-01-01[Europe]"}}}]},
        {"call_log": [RECORD | {"result": {"$dict": [[1]]}}]},
        {"call_log": [RECORD | {"result": float("nan")}]},
        {"call_log": [RECORD | {"seq": 1e300}]},
        {"call_log": [RECORD | {"token_usage": {"input_tokens": 1e300}}]},
        {"call_log": [RECORD | {"cost_usd": "inf"}]},
        {"call_log": [RECORD, RECORD]},
        {"replay": {"t": 0, "mail": [{"name": "go", "t": 0}]}},
    ],
    ids=str,
)
async def test_a_checkpoint_that_could_not_be_shown_or_stored_is_refused(project, fields):
    async with project.open() as engine:
        with pytest.raises(chidori.JournalError, match="malformed"):
            engine.read_checkpoint({"input": {}, "call_log": []} | fields)


@pytest.mark.parametrize(
    ("part", "fields"),
    [
        ("open", {"scope": 0}),
        ("open", {"restarts": 9}),
        ("open", {"labels": []}),
        ("open", {"limits": {"tools": 1}}),
        ("end", {"error": {"type": 1.5, "message": ""}}),
    ],
    ids=str,
)
async def test_a_checkpoint_with_a_malformed_child_is_refused(project, part, fields):
    checkpoint = checkpoint_of("chance.py")
    checkpoint["call_log"][0]["replay"]["origin"]["children"][0][part] |= fields

    async with project.open() as engine:
        with pytest.raises(chidori.JournalError, match="malformed"):
            engine.read_checkpoint(checkpoint)


async def test_records_of_an_unusual_shape_are_shown_and_compared_as_they_are(project):
    log = [
        {"seq": 1, "function": "prompt", "args": "text", "result": "reply"},
        {"seq": 2, "function": "prompt", "args": {}, "result": {"digest": "", "blocks": [1]}},
    ]
    async with project.open() as engine:
        odd = engine.read_checkpoint({"input": {}, "call_log": log})
        usual = engine.read_checkpoint({"input": {}, "call_log": [RECORD]})

    assert [record["result"] for record in odd.records()] == [each["result"] for each in log]
    assert [row.kind for row in odd.diff(usual)] == ["removed", "added", "removed"]


def test_a_run_can_still_be_traced_after_a_person_supplies_an_unusual_response(project):
    lay_out(project, ENV_NOW)
    run_id, result = checkpoint_of("crashed.star")["id"], {"status": 200, "headers": "", "body": ""}
    project.cli("resume", "crashed.star", run_id, code=1)
    project.cli("answer", run_id, "supply", "--result", json.dumps(result))

    assert project.json("trace", run_id, "--json")["records"][-1]["result"] == result


@pytest.mark.parametrize(
    "entries",
    [
        [{"e": "call", "seq": 1, "n": 0}, {"e": "answer", "seq": 1, "decision": "allow"}],
        [{"e": "answer", "seq": 7}],
    ],
)
async def test_a_journal_whose_checksums_hold_but_that_makes_no_sense_is_refused(project, entries):
    data, crc = b"", 0
    for entry in [{"e": "start", "format": 1, "seed": ""}, *entries]:
        line, crc = lines.seal(json.dumps(entry).encode(), crc)
        data += line
    project.write(".chidori/runs/odd/records.jsonl", data.decode())

    with pytest.raises(chidori.JournalError, match=f"no sense at line {1 + len(entries)}"):
        await project.records("odd")


@pytest.mark.parametrize(
    "value", ["NaN", "1e999", str(10**30), '"\\ud800"', '{"$text": 0}', "[" * 300 + "]" * 300]
)
async def test_a_policy_that_the_journal_would_alter_or_reject_is_refused(project, value):
    project.env["CHIDORI_POLICY"] = (
        f'{{"rules": [{{"target": "*", "match_args": {{"a": {value}}}}}]}}'
    )

    with pytest.raises(chidori.ConfigError, match="The policy in CHIDORI_POLICY is invalid"):
        async with project.open():
            pass


@pytest.mark.parametrize("url", ["https://shop.example\u3002/", "https://shop.example:0/"])
async def test_a_rule_that_denies_a_host_denies_its_odd_spellings(project, url):
    rule = {"target": "visit", "match_args": {"url_prefix": "https://shop.example"}}
    project.env["CHIDORI_POLICY"] = json.dumps({"rules": [rule | {"decision": "never_allow"}]})
    project.agent("@chidori.agent\nasync def main(url): await chidori.call('visit', url=url)")

    view = await project.run({"url": url}, plugins=[Visits()])

    assert view.error_type == "PolicyDenied"


class Visits:
    @hookimpl
    def chidori_host_functions(self):
        def gate(call):
            return Gate("visit", call.args)

        return [HostFunction("visit", lambda call: None, gate=gate, repeatable=True)]


def test_a_schedule_with_thousands_of_digits_is_refused_in_our_own_words():
    with pytest.raises(ValueError, match="at most 1,000 characters"):
        Cron(f"{'9' * 5000} * * * *")
