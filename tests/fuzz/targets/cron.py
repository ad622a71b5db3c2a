"""A schedule is refused with its fix, or its instants agree whichever way they are sought."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from chidori_server.application.cron import Cron

ATOMS = "* * * 0 1 2 5 7 12 23 29 30 31 59 60 L LW 5L 2#1 2#6 ? SUN FRI feb 2026 2199 ² ٣".split()
ZONES = [UTC, *map(ZoneInfo, ["Europe/Berlin", "Australia/Lord_Howe", "America/Santiago"])]
# Just before those zones' clocks change.
DAYS = [(3, 28), (4, 4), (9, 5), (10, 3), (10, 24), (12, 31)]


def check(choices):
    def field():
        joints = [choices.one_of("-/,") for _ in range(choices.one_of([0, 0, 0, 1, 2]))]
        return "".join(choices.one_of(ATOMS) + joint for joint in [*joints, ""])

    zone = choices.one_of(ZONES)
    since = datetime(2026, *choices.one_of(DAYS), tzinfo=UTC)
    since += timedelta(minutes=10 * choices.below(200), seconds=choices.below(3) / 2)
    text = " ".join(field() for _ in range(choices.one_of([5, 5, 6, 7, 4])))
    if choices.below(8) == 7:
        text = choices.edit_bytes(text.encode(), [b"@", b"9" * 5000, b"-"]).decode(errors="replace")
    try:
        cron = Cron(text)
    except ValueError as error:
        assert "Use " in str(error) or "Give " in str(error), error
        return
    if (first := cron.after(since, zone)) is None:
        return
    assert first > since
    assert Cron(str(cron)).after(since + (first - since) / 2, zone) == first
    assert cron.after(first - timedelta(microseconds=1), zone) == first
    if first - since < timedelta(days=2):
        assert cron.latest(since, first, zone) == first
