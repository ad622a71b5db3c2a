"""When to try a request again, and how long to wait first."""

import contextlib
import email.utils
import random
import time
from collections.abc import Mapping
from typing import NamedTuple

from chidori.plugin import Settings
from chidori_http.streaming.failures import Failure

_LONGEST_BACKOFF = 8.0


class RetryPolicy(NamedTuple):
    retries: int = 3
    first_delay: float = 0.5
    longest_wait: float = 120.0
    """A server that asks for more is not retried: sooner would be refused again."""

    @classmethod
    def from_settings(cls, settings: Settings) -> RetryPolicy:
        default = cls()
        return cls(
            int(settings.number("CHIDORI_MODEL_RETRIES", default.retries)),
            settings.number("CHIDORI_MODEL_RETRY_DELAY", default.first_delay),
            settings.number("CHIDORI_MODEL_MAX_RETRY_AFTER", default.longest_wait),
        )

    def delay(self, failure: Failure, attempts: int) -> float | None:
        """Return the seconds to wait after that many failed *attempts*, or None to give up."""
        verdict = failure.headers.get("x-should-retry")
        worthwhile = verdict == "true" or (failure.transient and verdict != "false")
        if attempts > self.retries or not worthwhile:
            return None
        if (asked := requested_wait(failure.headers)) is not None:
            return asked if asked <= self.longest_wait else None
        doubled = self.first_delay * 2.0 ** min(attempts - 1, 64)
        # Jitter keeps prompts that failed together from coming back together.
        return min(doubled, max(_LONGEST_BACKOFF, self.first_delay)) * random.uniform(0.75, 1)


def requested_wait(headers: Mapping[str, str]) -> float | None:
    """Return the seconds that a server asks for, if it asks for any."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with contextlib.suppress(KeyError, ValueError):
            if (seconds := float(headers[name]) / per_second) > 0:
                return seconds
    with contextlib.suppress(ValueError, OverflowError):
        date = email.utils.parsedate_tz(headers.get("retry-after", ""))
        if date and (seconds := email.utils.mktime_tz(date) - time.time()) > 0:
            return seconds
    return None
