"""Why one attempt at a request failed, and whether another might succeed."""

import json
from collections.abc import Mapping
from typing import Any

# An error inside a stream has no status of its own, since the stream began with 200.
_STATUS_BY_KIND = {
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "api_error": 500,
    "server_error": 500,
    "server_is_overloaded": 503,
    "service_unavailable_error": 503,
    "timeout_error": 504,
    "overloaded_error": 529,
}
_OUT_OF_QUOTA = ("insufficient_quota", "credit_balance_exhausted", "spend_limit_exceeded")


class Failure(Exception):
    """One failed attempt. `Endpoint` retries it or turns it into a ModelError."""

    def __init__(
        self,
        problem: str,
        *,
        quote: str = "",
        remedy: str = "",
        transient: bool = False,
        status: int | None = None,
    ) -> None:
        super().__init__(problem)
        self.problem = problem
        """Continues a sentence that starts with the server's URL."""
        self.quote = quote
        """Words that are not ours, and so may hold a credential."""
        self.remedy = remedy
        self.transient = transient
        self.status = status
        self.headers: Mapping[str, str] = {}
        """Those of the response, if one began."""

    @classmethod
    def unfinished(cls) -> Failure:
        return cls("ended its reply before it was complete", transient=True)

    @classmethod
    def reported(cls, body: Any, status: int | None = None) -> Failure:
        """Interpret the body of an error response or, with no *status*, of an error event."""
        error = body[0] if isinstance(body, list) and body else body
        if isinstance(error, dict):
            error = error.get("error") or error
        fields = error if isinstance(error, dict) else {"message": error}
        kinds = [str(fields.get(name)) for name in ("code", "type")]
        problem = f"answered {status}" if status else "reported an error in its reply"
        status = status or next(filter(None, map(_status_of, kinds)), None)
        if any(kind.endswith(_OUT_OF_QUOTA) for kind in kinds):
            status = 402
        transient = status is not None and (status in (408, 409, 429) or status >= 500)
        words = _words_of(fields)
        # llama.cpp answers 500 to an image that its model cannot see.
        transient = transient and "input is not supported" not in words
        return cls(problem, quote=words, transient=transient, status=status)


def _status_of(kind: str) -> int | None:
    return int(kind) if len(kind) == 3 and kind.isdecimal() else _STATUS_BY_KIND.get(kind)


def _words_of(error: dict[str, Any]) -> str:
    message = error.get("message", error.get("detail", error))
    words = message if isinstance(message, str) else json.dumps(message)
    # OpenRouter says only "Provider returned error", and keeps the cause here.
    metadata = error.get("metadata")
    cause = metadata.get("raw") if isinstance(metadata, dict) else None
    return f"{words}: {cause}" if cause else words
