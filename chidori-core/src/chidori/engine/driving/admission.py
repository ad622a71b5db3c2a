"""Decides what stands between a call and its start: policy, a budget, a crash or a person.

It reads a call's state from the history alone, so a call carries on in the same way whether its
driver is the first or took over after a crash.
"""

import contextlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from chidori.engine import missing
from chidori.engine.driving.budget import Budget
from chidori.engine.driving.calls import LiveCall
from chidori.engine.driving.spares import Spares
from chidori.errors import PolicyDenied
from chidori.host import Gate, HostFunction
from chidori.journal import Entry
from chidori.journal.secrets import without_credentials
from chidori.models.pricing import Pricing
from chidori.policy import Decision, Posture, Verdict
from chidori.policy.rules import chidori_policy
from chidori.wire.values import pack, unpack

if TYPE_CHECKING:
    from chidori.engine.driving.driver import Driver

_ALLOW = Verdict(Decision.ALLOW)


class Start(NamedTuple):
    intent: Entry
    """To be journaled first. Empty for a call that needs none."""


class Ask(NamedTuple):
    kind: str
    fields: Entry


class Settle(NamedTuple):
    """A person has said what the result is."""

    fields: Entry


class Admission:
    def __init__(self, driver: Driver, functions: Mapping[str, list[HostFunction]]) -> None:
        services = driver.services
        self._journal = journal = driver.journal
        self._history = journal.history
        self._functions = functions
        self._posture = driver.posture
        hook = services.plugins.hook.chidori_policy
        self._policy = hook if len(hook.get_hookimpls()) > 1 else _by_rules_alone
        self._auto_approve = services.settings.flag("CHIDORI_POLICY_AUTO_APPROVE")
        self._spares = Spares(journal)
        self.budget = Budget(journal.history, services.resource(Pricing))

    def admit_at_once(self, call: LiveCall, entry: Entry) -> bool:
        """In the usual case nothing is in a new call's way, and *entry* becomes its intent too."""
        self._classify(call)
        if self._history.spare and (tie := self._spares.claim(call, entry)):
            entry |= tie
            return False
        if _is_off_limits(call) or self._is_only_supposed(call):
            return False
        if (call.host.metered and self.budget.cap) or self._judge(call.gate) is not _ALLOW:
            return False
        entry |= self._intent(call, None)
        return True

    def decide(self, call: LiveCall) -> Start | Ask | Settle:
        """Raise PolicyDenied, or whatever the host function raises about the call."""
        record, restore = call.record, self._journal.redactor.restore
        answer = restore(record.answer or {}, required=True)
        intent = restore(record.intent or {}, required=True)
        decision = answer.get("decision")
        if decision in ("refuse", "deny"):
            raise _denial(call, answer.get("reason") or "refused by a person")
        if decision == "supply":
            return Settle({"value": answer["result"]})
        if decision == "reuse":
            return Settle({"from": record.entry["prior"]})
        edited = answer.get(
            "args", intent.get("edited", restore(record.override or {}, required=True).get("args"))
        )
        # Before anything that can fail, since this call may already have happened.
        if record.happened_once and decision != "retry":
            with contextlib.suppress(Exception):
                self._classify(call, edited)
            return _ask("unknown_outcome", call, reason=call.loss)
        self._classify(call, edited)
        if _is_off_limits(call):
            raise _denial(call, "the agent that started this one did not give it that tool")
        approved = bool(decision or intent)
        verdict = self._judge(call.gate, approved=approved)
        if verdict.decision is Decision.DENY:
            raise _denial(call, verdict.reason)
        prior = self._history.find(record.entry["prior"]) if "prior" in record.entry else None
        if prior is not None and "repeats" in record.entry and not approved:
            earlier = {"args": prior.entry["args"], "result": (prior.outcome or {}).get("value")}
            return _ask(
                "repeat", call, reusable=prior.outcome is not None, details={"earlier": earlier}
            )
        if self._is_only_supposed(call) and not approved:
            return _ask("repeat", call, what_if=True)
        if verdict.decision is Decision.ASK:
            return _ask("approval", call, reason=verdict.reason)
        if call.host.metered and self.budget.cap and (reason := self.budget.exhausted()):
            fields = {"target": call.function, "args": self.budget.cap, "reason": reason}
            return Ask("budget", fields | {"details": {"spent": self.budget.spent()}})
        # A call that a person wants done over is a new request. One that failed is not.
        same = record.intent or (prior.intent if prior and "repeats" not in record.entry else None)
        fields = self._intent(call, same)
        return Start(fields | {"edited": edited} if fields and edited is not None else fields)

    def permits(self, call: LiveCall, gate: Gate) -> bool:
        approved = call.gate is not None and self._was_granted(call.gate)
        return self._judge(gate, approved=approved) is _ALLOW

    def _is_only_supposed(self, call: LiveCall) -> bool:
        """Whether this is a side effect in a fork, which nobody has asked to have for real."""
        return "fork" in self._history.start and bool(call.host.writes or not call.repeatable)

    def _classify(self, call: LiveCall, edited: Any = None) -> None:
        for host in self._functions.get(call.function, ()):
            if host.accepts is None or host.accepts(call):
                break
        else:
            raise missing.call(call.function)
        call.host = host
        if edited is not None:
            call.args = host.edit(call.args, unpack(edited))
            call.packed_args = pack(call.args)
        call.gate = host.gate(call) if host.gate else None
        call.repeatable = host.repeatable(call) if callable(host.repeatable) else host.repeatable

    def _intent(self, call: LiveCall, same_request: Entry | None) -> Entry:
        self._spares.moved_on |= call.host.outward
        self._spares.world_changed |= bool(call.host.writes)
        if call.gate is None and call.repeatable:
            return {}
        if same_request is None and "retries" in call.hints:
            first = call.scope.record.calls[call.hints["retries"]]
            same_request = first.intent
        call.key = (
            same_request["key"] if same_request else f"{self._history.start['nonce']}-{call.seq}"
        )
        if call.repeatable and call.host.writes is not True:
            return {"key": call.key}
        self._spares.world_changed = True
        return {"key": call.key, "writes" if call.repeatable else "once": True}

    def _judge(self, gate: Gate | None, *, approved: bool = False) -> Verdict:
        verdict = _ALLOW
        if gate is not None:
            for each in self._policy(gate=gate, posture=self._posture):
                if each.decision > verdict.decision:
                    verdict = each
            if verdict.decision is Decision.ASK and (
                approved or gate.preapproved or self._auto_approve or self._was_granted(gate)
            ):
                return _ALLOW
        return verdict

    def _was_granted(self, gate: Gate) -> bool:
        fingerprint = self._journal.redactor.fingerprint
        wanted = fingerprint(_shown_args(gate))
        return any(
            target == gate.target and (args is None or fingerprint(args) == wanted)
            for target, args in self._history.grants
        )


def _by_rules_alone(gate: Gate, posture: Posture) -> list[Verdict]:
    """The policy hook with no plugin in it. Going through pluggy costs more than judging does."""
    return [chidori_policy(gate, posture)]


def _is_off_limits(call: LiveCall) -> bool:
    if not call.scope.limits or call.function != "tool":
        return False
    name = call.args["name"]
    return any(name not in limits.get("tools", [name]) for limits in call.scope.limits)


def _shown_args(gate: Gate) -> Any:
    return without_credentials(gate.target, pack(gate.args))


def _ask(kind: str, call: LiveCall, **fields: Any) -> Ask:
    gate = call.gate or Gate(call.function, call.args)
    details = {} if gate.details is None else {"details": pack(gate.details)}
    return Ask(kind, {"target": gate.target, "args": _shown_args(gate), **details, **fields})


def _denial(call: LiveCall, reason: str) -> PolicyDenied:
    return PolicyDenied(
        f"policy: `{call.gate.target if call.gate else call.function}` denied ({reason})"
    )
