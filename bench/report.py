"""`python -m bench.report` rewrites the figures in docs/benchmarks.md, and docs/speed.png."""

import re
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.patches import Patch

from . import tables
from .results import RESULTS, ROOT, Race, Timing, races, read

_COLOURS = {"target met": "#2b7bba", "target missed": "#b0b0b0"}


def plot(headlines: list[Race], machine: str, path: Path) -> None:
    """Every row of the first table, on a linear axis from zero."""
    figure = Figure(figsize=(9, 1.5 + 0.32 * len(headlines)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        [race.ours.work.replace("`", "") for race in headlines],
        [race.ratio for race in headlines],
        color=[_COLOURS["target met" if race.met else "target missed"] for race in headlines],
    )
    labels = [
        f"{tables.times(race.ratio)}  ({tables.duration(race.ours.ms)} against "
        f"{tables.duration(race.rivals[0].ms)})"
        for race in headlines
    ]
    axes.bar_label(bars, labels, padding=3, fontsize=9)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlim(0, 1.7 * max(race.ratio for race in headlines))
    axes.set_xlabel("times as fast as the fastest plain PyTorch, each at its best precision")
    axes.set_title(machine, fontsize=9)
    axes.legend(handles=[Patch(color=c, label=name) for name, c in _COLOURS.items()], loc=4)
    axes.invert_yaxis()
    figure.savefig(path, dpi=90)


def fill(page: str, name: str, table: str) -> None:
    """Replaces what stands between <!-- name --> and <!-- end --> in a page of the docs."""
    path, between = ROOT / "docs" / page, f"(?s)(<!-- {name} -->\n).*?(<!-- end -->)"
    text, found = re.subn(between, lambda marks: f"{marks[1]}{table}\n{marks[2]}", path.read_text())
    if not found:
        raise LookupError(f"{page} has no place for {name}")
    path.write_text(text)


def headline_races(found: list[Race]) -> list[Race]:
    chosen = [race for race in found if race.rivals and race.ours.headline]
    return sorted(chosen, key=lambda race: -race.ratio)


def _caption(timings: list[Timing]) -> str:
    versions = dict.fromkeys(timing.version for timing in timings)
    return f"Measured on {timings[0].machine}, at {' and '.join(versions)}."


def sections(timings: list[Timing]) -> dict[str, str]:
    """The page's tables, for one machine's timings."""
    found = races(timings)
    headlines = headline_races(found)
    others = [race for race in found if race.rivals and not race.ours.headline]
    alone = sorted((race for race in found if not race.rivals), key=lambda race: race.ours.ms)
    others.sort(key=lambda race: race.ours.work)
    return {
        "headlines": f"{tables.against_rivals(headlines, with_shape=False)}\n\n{_caption(timings)}",
        "tasks": tables.without_rivals(alone),
        "rivals": tables.rivals_in_detail(headlines),
        "shapes": tables.against_rivals(others, with_shape=True) if others else "",
    }


def main() -> None:
    """The page is about the machine that has the most races; the others stand apart."""
    machines: dict[str, list[Timing]] = {}
    for timing in read(RESULTS):
        machines.setdefault(timing.machine, []).append(timing)
    first, *others = sorted(machines.values(), key=lambda timings: -len(races(timings)))
    for name, table in sections(first).items():
        fill("benchmarks.md", name, table)
    apart = [
        "\n## {machine}\n\n{headlines}\n\n{tasks}".format(machine=t[0].machine, **sections(t))
        for t in others
    ]
    fill("benchmarks.md", "other machines", "\n".join(apart))
    plot(headline_races(races(first)), first[0].machine, ROOT / "docs/speed.png")


if __name__ == "__main__":
    main()
