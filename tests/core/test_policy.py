"""What may reach the world, and who decides."""

import json

import pytest

import chidori
from chidori.plugin import Decision, Gate, HostFunction, Verdict, hookimpl

REFUNDS = """
@chidori.effect
def refund(order: str, cents: int = 100) -> int:
    tally(f"{order} {cents}")
    return cents

@chidori.agent
async def main(orders: list[str]):
    results = []
    for order in orders:
        try:
            results.append(await refund(order))
        except chidori.PolicyDenied as error:
            results.append(str(error))
    return results
"""


class Probe:
    """A call that states any gate and does nothing."""

    @hookimpl
    def chidori_host_functions(self):
        def gate(call):
            return Gate(call.args["target"], call.args["args"])

        return [HostFunction("probe", lambda call: None, gate=gate, repeatable=True)]


async def decisions(project, env, gates, policy=None):
    project.agent("""
        @chidori.agent
        async def main(gates: list):
            calls = [chidori.call("probe", target=target, args=args) for target, args in gates]
            await asyncio.gather(*calls, return_exceptions=True)
    """)
    view = await project.run(
        {"gates": gates}, env=project.env | env, policy=policy, plugins=[Probe()]
    )
    done = {r["seq"]: "deny" if "error" in r else "allow" for r in await project.records(view.id)}
    return [done.get(seq, "ask") for seq in range(1, len(gates) + 1)]


def inline(*rules, **rest):
    return {"CHIDORI_POLICY": json.dumps({"rules": rules, **rest})}


@pytest.mark.parametrize(
    ("env", "flag", "expected"),
    [
        ({}, None, ["ask", "allow"]),
        ({}, "trusted", ["allow", "allow"]),
        ({}, "untrusted", ["deny", "allow"]),
        ({"CHIDORI_POLICY_PROFILE": " Untrusted "}, "trusted", ["deny", "allow"]),
        (inline(default="never_allow"), "trusted", ["deny", "deny"]),
        (inline(default="always_allow"), "untrusted", ["deny", "allow"]),
        (inline({"target": "shell"}), None, ["allow", "allow"]),
        (inline({"target": "http"}), None, ["ask", "allow"]),
        (inline({"target": "http"}), "trusted", ["allow", "allow"]),
        (
            inline({"target": "*"}) | {"CHIDORI_POLICY_PROFILE": "untrusted"},
            None,
            ["allow", "allow"],
        ),
        ({"CHIDORI_POLICY_AUTO_APPROVE": "1"}, None, ["allow", "allow"]),
        ({"CHIDORI_POLICY_AUTO_APPROVE": "1"}, "untrusted", ["deny", "allow"]),
    ],
)
async def test_the_first_setting_that_applies_decides(project, env, flag, expected):
    gates = [["shell", {}], ["workspace:read", {"path": "a"}]]

    assert await decisions(project, env, gates, flag) == expected


async def test_strings_fit_exactly_to_allow_and_by_substring_to_deny(project):
    env = inline(
        {"target": "tool:run", "decision": "never_allow", "match_args": {"sql": "drop"}},
        {"target": "tool:run", "match_args": {"sql": "select 1", "options": {"dry": True}}},
    )
    calls = [
        {"sql": "select 1", "options": {"dry": True, "more": 1}},
        {"sql": "select 1; delete", "options": {"dry": True}},
        {"sql": "select 1", "options": {"dry": 1}},
        {"sql": "select 1"},
        {"sql": "x; DROP table t"},
    ]

    found = await decisions(project, env, [["tool:run", args] for args in calls])

    assert found == ["allow", "ask", "ask", "ask", "deny"]


@pytest.mark.parametrize("key", ["url_prefix", "url"])
async def test_an_allowed_url_fits_on_host_and_segment_boundaries(project, key):
    urls = {
        "https://a.test/api": "allow",
        "HTTPS://A.test:443/api/x?y=1": "allow",
        "https://a.test/apis": "ask",
        "https://a.test/api/../admin": "ask",
        "https://a.test/api/%2e%2e/admin": "ask",
        "https://a.test/api/..%2fadmin": "ask",
        "https://a.test/admin/..%2Fapi": "ask",
        "https://a.test/api/group%2Fproject": "allow",
        "http://a.test/api": "ask",
        "https://a.test:8443/api": "ask",
        "https://a.test.evil.test/api": "ask",
        "https://a.test@evil.test/api": "ask",
        "https://evil.test\\@a.test/api": "ask",
        "https://evil.test/?https://a.test/api": "ask",
    }
    env = inline({"target": "http", "match_args": {key: "https://a.test/api"}})

    found = await decisions(project, env, [["http", {"url": url}] for url in urls])

    assert dict(zip(urls, found, strict=True)) == urls


async def test_a_denied_host_is_denied_however_it_is_spelled(project):
    urls = [
        "https://BAD.test./x",
        "http://user@bad.test:81",
        "https://ok.test/%61dmin",
        "https://ok.test",
    ]
    env = inline(
        {"target": "http", "decision": "never_allow", "match_args": {"url": "bad.test"}},
        {"target": "http", "decision": "never_allow", "match_args": {"url": "/admin"}},
        {"target": "http", "match_args": {"url": "ok.test", "method": "get"}},
    )

    found = await decisions(project, env, [["http", {"url": url, "method": "GET"}] for url in urls])

    assert found == ["deny", "deny", "deny", "allow"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("{", "not valid JSON"),
        ('{"rules": [],}', "remove the comma"),
        ("// mine\n{}", "no comments"),
        ("[]", "must be a JSON object"),
        ('{"rule": []}', "did you mean 'rules'"),
        ('{"rules": [{"target": "http", "decison": "never_allow"}]}', "did you mean 'decision'"),
        ('{"rules": [{"target": "http", "decision": "deny"}]}', "never_allow"),
        ('{"rules": [{"target": "http", "decision": null}]}', "never_allow"),
        ('{"rules": [{"decision": "never_allow"}]}', "rule 1 needs a `target`"),
        ('{"rules": [{"target": "tool:*"}]}', "only by itself"),
        ('{"default": "never_allow", "default": "always_allow"}', "twice"),
    ],
)
async def test_an_invalid_policy_stops_the_start(project, text, words):
    with pytest.raises(chidori.ConfigError, match=words):
        await project.run(env={"CHIDORI_POLICY": text})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_policy_file_reads_the_same_however_it_was_saved(project, encoding):
    text = '\r\n{"rules": [{"target": " HTTP", "decision": "Never_Allow"}],\r\n\r\n"default": "always_allow"}'
    path = project.dir / "policy.json"
    path.write_bytes(text.encode(encoding))
    env = {"CHIDORI_POLICY_FILE": str(path), "CHIDORI_POLICY": "ignored"}

    assert await decisions(project, env, [["http", {}], ["shell", {}]]) == ["deny", "allow"]


async def test_an_approval_covers_those_arguments_for_the_rest_of_the_run(project):
    project.agent(REFUNDS)
    view = await project.run({"orders": ["a", "a", "b", "c", "d", "e"]}, policy=None)
    assert view.status == "awaitingapproval"
    assert (view.questions[0].target, view.questions[0].args) == (
        "tool:refund",
        {"order": "a", "cents": 100},
    )

    for decision, options in [
        ("allow", {}),
        ("refuse", {"reason": "too old"}),
        ("allow", {"args": {"order": "c", "cents": 5}}),
        ("allow_all", {}),
    ]:
        async with project.open(policy=None) as engine:
            run = await engine.run(view.id)
            await run.answer(decision, **options)
            view = await run.settled()

    assert view.output == [100, 100, "policy: `tool:refund` denied (too old)", 5, 100, 100]
    assert project.tally() == ["a 100", "a 100", "c 5", "d 100", "e 100"]
    assert view.denials == ("policy: `tool:refund` denied (too old)",)


@pytest.mark.parametrize("pattern", ["Caf\u00e9", "Cafe\u0301"])
async def test_a_denial_fits_an_accent_however_it_is_written(project, pattern):
    rule = {"target": "*", "decision": "never_allow", "match_args": {"order": pattern}}
    gates = [("tool:refund", {"order": text}) for text in ("CAF\u00c9", "cafe\u0301", "cafe")]

    found = await decisions(project, inline(rule, default="always_allow"), gates)

    assert found == ["deny", "deny", "allow"]


async def test_edited_arguments_cannot_get_past_a_denial(project):
    project.env |= inline(
        {"target": "*", "decision": "never_allow", "match_args": {"order": "vip"}}
    )
    project.agent(REFUNDS)
    async with project.open(policy=None) as engine:
        run = await engine.start("agent.py", {"orders": ["a"]})
        await run.settled()
        await run.answer("allow", args={"order": "vip"})
        assert "denied" in (await run.result())[0]
    assert project.tally() == []


async def test_deny_ends_the_run_even_if_the_agent_would_carry_on(project):
    project.agent(REFUNDS)
    async with project.open(policy=None) as engine:
        run = await engine.start("agent.py", {"orders": ["a"]})
        await run.settled()
        await run.answer("deny")
        assert (await run.view()).error == "policy: `tool:refund` denied by operator"


@pytest.mark.parametrize(
    ("started", "flag", "env", "ran"),
    [
        ("untrusted", None, {}, False),
        ("untrusted", None, {"CHIDORI_POLICY_PROFILE": "trusted"}, False),
        ("untrusted", "trusted", {}, True),
        ("trusted", None, {}, True),
        ("trusted", None, {"CHIDORI_POLICY_PROFILE": "untrusted"}, False),
    ],
)
async def test_a_run_keeps_its_posture_unless_a_flag_replaces_it(project, started, flag, env, ran):
    project.agent(REFUNDS.replace("results = []", "results = [await chidori.signal('go')]"))
    view = await project.run({"orders": ["a"]}, policy=started)

    async with project.open(policy=flag, env=project.env | env) as engine:
        run = await engine.run(view.id)
        await run.signal("go")
        await run.result()

    assert bool(project.tally()) is ran


@pytest.mark.parametrize("fails", [False, True])
async def test_the_strictest_policy_plugin_wins_and_a_broken_one_fails_closed(project, fails):
    class Strict:
        @hookimpl
        def chidori_policy(self, gate):
            if fails:
                raise RuntimeError("office is closed")
            return Verdict(Decision.DENY, "office is closed")

    project.agent(REFUNDS)

    view = await project.run({"orders": ["a"]}, plugins=[Strict()])

    assert "office is closed" in str(view.output or view.error)
    assert project.tally() == []
