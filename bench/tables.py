"""Races as text, in units that people use."""

import math

from .results import Race, Timing


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def duration(ms: float | None) -> str:
    if ms is None:
        return ""
    if ms >= 1000:
        return f"{_figure(ms / 1000)} s"
    return f"{_figure(ms)} ms" if ms >= 1 else f"{_figure(ms * 1000)} µs"


def times(ratio: float) -> str:
    """Rounded down, so that a miss never reads as its target."""
    return f"{math.floor(ratio * 100) / 100:.2f}x"


def speed(timing: Timing, ms: float) -> str:
    """`ms` as a rate if the timing counts something."""
    if timing.count:
        return f"{math.floor(timing.count / ms * 1000):,} {timing.unit}/s"
    return duration(ms)


def verdict(race: Race) -> str:
    ours = race.ours
    if race.met is None:
        return ""
    goals = [f"{ours.target:g}x"] if ours.target and race.rivals else []
    goals += [speed(ours, ours.limit_ms)] if ours.limit_ms else []
    return f"{' and '.join(goals)}: {'met' if race.met else '**missed**'}"


def _listed(*parts: str | None) -> str:
    return ", ".join(filter(None, parts))


def _form(timing: Timing) -> str:
    return _listed(timing.contender, timing.precision)


def _megabytes(timing: Timing) -> str:
    return "" if timing.mb is None else f"{timing.mb:,.0f} MB"


def markdown(rows: list[list]) -> str:
    """The first row is the header. All columns but the first are aligned right."""
    rule = ["---", *["--:"] * (len(rows[0]) - 1)]
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in [rows[0], rule, *rows[1:]])


def _markdown(columns: dict[str, str], rows: list[list[str]]) -> str:
    """`columns` gives each heading its alignment."""
    lines = [list(columns), list(columns.values()), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def against_rivals(races: list[Race], *, with_shape: bool) -> str:
    figures = dict.fromkeys(["daga_fast", "fastest rival", "speed-up"], "--:")
    rows = [
        [
            f"{race.ours.work}, {race.ours.shape}" if with_shape else race.ours.work,
            duration(race.ours.ms),
            duration(race.rivals[0].ms),
            times(race.ratio),
            verdict(race),
            duration(race.ours.floor_ms),
        ]
        for race in races
    ]
    return _markdown({"work": "---", **figures, "target": "---", "floor": "--:"}, rows)


def without_rivals(races: list[Race]) -> str:
    rows = [
        [race.ours.work, race.ours.shape, speed(race.ours, race.ours.ms), verdict(race)]
        for race in races
    ]
    return _markdown({"work": "---", "on": "---", "daga_fast": "--:", "target": "---"}, rows)


def rivals_in_detail(races: list[Race]) -> str:
    columns = dict.fromkeys(["work", "shape", "our precision", "fastest rival"], "---")
    columns |= dict.fromkeys(["torch's products alone", "our memory", "rival's memory"], "--:")
    rows = [
        [
            race.ours.work,
            race.ours.shape,
            race.ours.precision,
            _form(race.rivals[0]),
            duration(race.products and race.products.ms),
            _megabytes(race.ours),
            _megabytes(race.rivals[0]),
        ]
        for race in races
    ]
    return _markdown(columns, rows)


def console(races: list[Race]) -> str:
    lines = []
    for race in races:
        ours = race.ours
        floor = ours.floor_ms and f"floor {duration(ours.floor_ms)}"
        facts = [speed(ours, ours.ms), ours.precision, _megabytes(ours), floor, verdict(race)]
        lines.append(f"{_listed(ours.work, ours.shape)}: {_listed(*facts)}")
        lines += [
            f"    {_form(rival):<38}{duration(rival.ms):>10}{times(rival.ms / ours.ms):>9}"
            f"{_megabytes(rival):>10}"
            for rival in filter(None, [*race.rivals, race.products])
        ]
    return "\n".join(lines)
