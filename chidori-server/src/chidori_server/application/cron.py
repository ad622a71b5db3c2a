"""The instants that a cron expression names in a time zone.

cronsim finds the matching readings of a wall clock. Where the clock is changed, a reading happens
twice or never. A schedule that covers every hour then follows the time that really passes. Any
other fires at the first of two readings, and for a skipped one as soon as the clock has jumped.
"""

import bisect
import math
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo

from cronsim import CronSim, CronSimError

_NAMED = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_FIELDS = {
    "second": "0-59",
    "minute": "0-59",
    "hour": "0-23",
    "day-of-month": "a day from 1 to 31 that the month has, or L",
    "month": "1-12 or JAN-DEC",
    "day-of-week": "0-7 or SUN-SAT",
}
_MAX_LENGTH = 1000
_YEARS = range(1970, 2200)
_YEAR_TERM = re.compile(r"(?:\*|([0-9]{4})(?:-([0-9]{4}))?)(?:/([1-9][0-9]{0,2}))?")
_SECOND = timedelta(seconds=1)


class Cron:
    def __init__(self, expression: str) -> None:
        """Raise ValueError, with the field at fault and its fix."""
        if len(expression) > _MAX_LENGTH:
            raise ValueError(f"a schedule has at most {_MAX_LENGTH:,} characters. Use ranges")
        written = expression.split()
        self._shown = " ".join(["0", *written] if len(written) == 5 else written)
        fields = _NAMED.get(self._shown.lower(), self._shown).upper().split()
        if len(fields) == 5:
            fields.insert(0, "0")
        if len(fields) not in (6, 7):
            raise ValueError(
                f"{expression!r} is not a cron schedule. Give five fields (minute, hour, day, "
                f'month, weekday) such as "0 9 * * 1-5", or one of {", ".join(_NAMED)}'
            )
        self._years = _years(fields.pop() if len(fields) == 7 else "*")
        for day in (3, 5):
            fields[day] = "*" if fields[day] == "?" else fields[day]
        # cronsim counts SUN as 0 even where it ends a range.
        fields[5] = re.sub(r"(?<!SUN)(?<!0)-SUN", "-7", fields[5])
        self._fields = " ".join(fields)
        try:
            self._every_hour = len(CronSim(self._fields, datetime.min).hours) == 24
        except CronSimError as error:
            field = str(error).removeprefix("Bad ")
            raise ValueError(
                f"the {field} in {expression!r} is {fields[list(_FIELDS).index(field)]!r}. "
                f"Use {_FIELDS[field]}, with ranges from low to high"
            ) from None

    def __str__(self) -> str:
        return self._shown

    def after(self, moment: datetime, zone: tzinfo = UTC) -> datetime | None:
        """Return, in UTC, the first instant later than *moment*, if there is one."""
        local = moment.astimezone(zone)
        # If the clock is about to be put back, readings that it has passed will come again.
        setback = local.replace(fold=1).astimezone(UTC) - moment.astimezone(UTC)
        reading = local.replace(tzinfo=None, fold=0)
        firsts = (
            next((at for at in self._instants(start, zone) if at > moment), None)
            for start in {reading, reading - setback}
        )
        return min(filter(None, firsts), default=None)

    def latest(self, since: datetime, until: datetime, zone: tzinfo = UTC) -> datetime | None:
        """Return the last instant later than *since* and no later than *until*, if there is one."""

        def none_left_after(second: int) -> bool:
            following = self.after(datetime.fromtimestamp(second, UTC), zone)
            return following is None or following > until

        seconds = range(math.floor(since.timestamp()), math.floor(until.timestamp()) + 1)
        if not seconds or none_left_after(seconds[0]):
            return None
        last = seconds[bisect.bisect_left(seconds, True, key=none_left_after)]
        return datetime.fromtimestamp(last, UTC)

    def _instants(self, start: datetime, zone: tzinfo) -> Iterator[datetime]:
        for reading in self._readings(start):
            first, second = (reading.replace(tzinfo=zone, fold=n).astimezone(UTC) for n in (0, 1))
            if first <= second:
                yield from (first, second) if self._every_hour else (first,)
            elif not self._every_hour:
                yield _clock_change(second, first, zone)

    def _readings(self, start: datetime) -> Iterator[datetime]:
        for year in self._years[bisect.bisect_left(self._years, start.year) :]:
            for reading in CronSim(self._fields, max(start, datetime(year, 1, 1) - _SECOND)):
                if reading.year > year:
                    break
                yield reading
            else:
                return


def _clock_change(before: datetime, after: datetime, zone: tzinfo) -> datetime:
    offset = after.astimezone(zone).utcoffset()
    return before + _SECOND * bisect.bisect_left(
        range((after - before) // _SECOND),
        True,
        key=lambda n: (before + n * _SECOND).astimezone(zone).utcoffset() == offset,
    )


def _years(field: str) -> list[int]:
    years: set[int] = set()
    for term in field.split(","):
        first = last = 0
        if found := _YEAR_TERM.fullmatch(term):
            first = int(found[1] or _YEARS[0])
            last = int(found[2] or (found[1] if found[1] and not found[3] else _YEARS[-1]))
        if not found or not _YEARS[0] <= first <= last <= _YEARS[-1]:
            raise ValueError(
                f"the seventh field is the year, and is {field!r}. Use {_YEARS[0]}-{_YEARS[-1]}"
            )
        years.update(range(first, last + 1, int(found[3] or 1)))
    return sorted(years)
