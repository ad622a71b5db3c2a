"""Questions for people, their answers, and the transports that carry them."""

import abc
from typing import Any, Literal, NamedTuple

import attrs

from chidori.errors import InvalidAnswer

Kind = Literal["input", "approval", "budget", "unknown_outcome", "repeat"]

DECISIONS: dict[str, tuple[str, ...]] = {
    "approval": ("allow", "allow_all", "refuse", "deny"),
    "budget": ("allow", "refuse", "deny"),
    "unknown_outcome": ("retry", "supply", "refuse", "deny"),
    "repeat": ("retry", "reuse", "supply", "refuse", "deny"),
}


class Answer(NamedTuple):
    text: str
    """The response to an input, or one of the question's `choices` for any other kind."""
    args: dict[str, Any] | None = None
    """With ``allow``: the arguments to run the call with instead, or a budget's new cap."""
    reason: str | None = None
    """With ``refuse``: what the agent, or its model, is told."""
    result: Any = None
    """With ``supply``: the call's result."""


@attrs.frozen
class Question:
    id: str
    run_id: str
    kind: Kind
    seq: int
    prompt: str
    choices: tuple[str, ...] = ()
    default: str | None = None
    details: Any = None
    target: str | None = None
    args: Any = None
    reason: str | None = None

    def check(self, answer: Answer) -> Answer:
        """Return *answer* with its text spelled as in `choices`, or raise InvalidAnswer."""
        if not isinstance(answer.text, str):
            raise InvalidAnswer(f"An answer is a string, not {answer.text!r:.80}.")
        text = answer.text
        if not text.strip() and self.default is not None:
            text = self.default
        if self.choices and text not in self.choices:
            fitting = [choice for choice in self.choices if _fold(choice) == _fold(text)]
            if len(fitting) != 1:
                raise InvalidAnswer(
                    f"{text!r} is not a choice. Use one of: {', '.join(self.choices)}."
                )
            text = fitting[0]
        if answer.args is not None and (self.kind == "input" or text != "allow"):
            raise InvalidAnswer("Edited arguments go only with the decision `allow`.")
        if answer.args is not None and not isinstance(answer.args, dict):
            raise InvalidAnswer("Edited arguments must be a JSON object.")
        return answer._replace(text=text)


def _fold(text: str) -> str:
    return "".join(text.split()).casefold()


class Transport(abc.ABC):
    name: str

    async def serve(self, engine: Any) -> None:  # noqa: B027
        """Bring work to the `chidori.Engine` until cancelled. `chidori serve` runs this."""

    @abc.abstractmethod
    async def ask(self, question: Question) -> Answer | None:
        """Put *question* to a person.

        Return None to leave it open, so that the run pauses. What you raise fails the call. You
        are cancelled if the question is answered elsewhere or withdrawn.
        """
