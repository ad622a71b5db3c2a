"""Sends a live run's events to observers and subscribers."""

import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pluggy

from chidori.engine.reading import views
from chidori.host import Event
from chidori.journal.history import History
from chidori.journal.records import CANCELLED, call_record
from chidori.journal.rounds import Rounds
from chidori.journal.secrets import HandedOut, Redactor
from chidori.journal.totals import Totals
from chidori.wire.values import pack, plain

if TYPE_CHECKING:
    from chidori.engine.hub.relay import Relay

Subscriber = Callable[[Event], None]

_FOR_OBSERVERS_ONLY = ("prompt_route", "release")


class Bus:
    def __init__(self, plugins: pluggy.PluginManager) -> None:
        self._observers = plugins.hook.chidori_observe.get_hookimpls()
        self._subscribers: dict[str, list[Subscriber]] = {}
        self.subscribed = self._subscribers.keys()
        self.relay: Relay | None = None

    def is_watching(self, run_id: str) -> bool:
        if self._observers or run_id in self._subscribers:
            return True
        return self.relay is not None and self.relay.is_wanted(run_id)

    def subscribe(self, run_id: str, subscriber: Subscriber) -> Callable[[], None]:
        """Return the function that ends the subscription."""
        if self.relay is not None and run_id not in self._subscribers:
            self.relay.watch(run_id)
        self._subscribers.setdefault(run_id, []).append(subscriber)

        def unsubscribe() -> None:
            self._subscribers[run_id].remove(subscriber)
            if not self._subscribers[run_id]:
                del self._subscribers[run_id]

        return unsubscribe

    def tell_subscribers(self, event: Event) -> None:
        for subscriber in self._subscribers.get(event.run_id, ()):
            subscriber(event)

    def publish(self, event: Event) -> None:
        if event.type not in _FOR_OBSERVERS_ONLY:
            self.tell_subscribers(event)
            if self.relay is not None and self.relay.is_wanted(event.run_id):
                self.relay.forward(event)
        # Called one by one, since pluggy would stop at the first that raises.
        for observer in self._observers:
            try:
                observer.function(*[event][: len(observer.argnames)])
            except Exception:
                logging.getLogger("chidori").exception(
                    "The observer %s failed", observer.plugin_name
                )

    def announce_release(self, history: History, redactor: Redactor, *, ended: bool) -> None:
        """Say that this engine has let go of a run, and whether it *ended* here."""
        if ended and self.is_watching(history.start["id"]):
            self.publish(Screen(history, redactor).event("done", _ending_of(history)))
        if not self._observers:
            return
        data = run_facts(history)
        if ended:
            abandoned = (call for call in history.calls.values() if call.is_open)
            data |= {
                "status": views.status_of(history),
                "error": views.error_of(history),
                "abandoned": [call_record(call) | {"error": CANCELLED} for call in abandoned],
            }
        self.publish(Screen(history, redactor).event("release", data))


def _ending_of(history: History) -> dict[str, Any]:
    end = history.end or {}
    outcome = {"output": end["output"]} if "output" in end else {"error": views.error_of(history)}
    return {"status": views.status_of(history), "totals": history.derived(Totals).rows(), **outcome}


def run_facts(history: History) -> dict[str, Any]:
    """Return what every process that drives the run would say of it."""
    behind = history.start.get("fork", {}).get("behind", 0)
    return {
        "agent": history.terms["agent"],
        "created_at": history.start["t"] + behind,
        "behind": behind,
        "meta": history.start.get("meta", {}),
        "round": history.derived(Rounds).latest(),
    }


class _Learner(HandedOut):
    def __init__(self, history: History) -> None:
        super().__init__()
        self._entries = history.entries
        self._learned = 0

    def caught_up(self) -> HandedOut:
        for entry in self._entries[self._learned :]:
            if entry["e"] in ("result", "part"):
                self.learn(entry.get("value"))
        self._learned = len(self._entries)
        return self


class Screen:
    """Masks every kind of credential in what is shown of one run."""

    def __init__(self, history: History, redactor: Redactor) -> None:
        self._history = history
        self._handed_out = history.derived(_Learner)
        self._redactor = redactor

    def mask(self, packed: Any) -> Any:
        return self._handed_out.caught_up().mask(packed)

    def event(self, type: str, journaled: dict[str, Any]) -> Event:
        history = self._history
        return Event(history.start["id"], type, plain(self.mask(journaled)), len(history.entries))

    def show(self, data: dict[str, Any]) -> dict[str, Any]:
        """Return unpacked data that the journal has not seen as masked, ordinary JSON."""
        shown: dict[str, Any] = plain(self.mask(self._redactor.hide(pack(data))))
        return shown
