"""Prints figures side by side, as bars."""

import math
import statistics

FLOOR = "the disk alone"

_BAR_CELLS = 32


def report(figures):
    """*figures* maps a `Work` to each contender's measurements of it."""
    for work, contenders in figures.items():
        medians = {name: statistics.median(values) for name, values in contenders.items()}
        print(
            f"\n{work.title}, {work.unit} ({'less' if work.less_is_better else 'more'} is better)"
        )
        longest = max(medians.values()) or 1
        for name in sorted(medians, key=medians.get, reverse=not work.less_is_better):
            values, median = contenders[name], medians[name]
            bar = "█" * math.ceil(_BAR_CELLS * median / longest)
            spread = f"{_shown(min(values))} to {_shown(max(values))}" if values[1:] else ""
            print(f"  {name:<15}{bar:<{_BAR_CELLS}}{_shown(median):>9}  {spread}".rstrip())
        if peers := {name: medians[name] for name in medians.keys() - {"Chidori", FLOOR}}:
            print(f"  {_verdict(work, medians['Chidori'], peers)}", flush=True)


def _verdict(work, ours, peers):
    best = (min if work.less_is_better else max)(peers, key=peers.get)
    better, worse = (peers[best], ours) if work.less_is_better else (ours, peers[best])
    if not (better and worse):
        return "No ratio: a figure is too small to measure."
    ratio = better / worse
    goal = f", goal {work.goal}x {'met' if ratio >= work.goal else 'MISSED'}" if work.goal else ""
    return f"{ratio:.2f}x {best}{goal}"


def _shown(figure):
    return f"{figure:,.{0 if figure >= 100 else 1 if figure >= 10 else 2}f}"
