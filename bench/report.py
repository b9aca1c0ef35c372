"""Tables and the plot from timings. `python -m bench.report` rewrites those in the docs."""

import json
import re
from pathlib import Path

from matplotlib.figure import Figure

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "bench/results.jsonl"
NEAR_FLOOR = 1.25  # the target where the floor alone takes over half of the best rival's time
MEMORY_NOISE = 2.0  # MB, one huge page


def read(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def race_of(record: dict) -> tuple:
    return record["device"], record["label"], record["work"], record["shape"]


def races(records: list[dict]) -> list[dict]:
    """Each race: our record, with `rivals` (fastest first), `floor`, `ratio` and `verdict`."""
    by_race: dict[tuple, dict] = {}
    for record in records:
        by_race.setdefault(race_of(record), {})[record["contender"]] = record
    found = []
    for field in by_race.values():
        if not (ours := field.pop("ours", None)):
            continue
        floor = field.pop("floor", {}).get("ms")
        rivals = sorted(field.values(), key=lambda record: record["ms"])
        ratio, verdict = rivals[0]["ms"] / ours["ms"] if rivals else None, ""
        if ours["limit_ms"]:
            verdict = "met" if ours["ms"] <= ours["limit_ms"] else "MISSED"
            verdict += f" ({_ms(ours['limit_ms'])} ms)"
        if ratio and "MISSED" not in verdict:
            near = floor and floor > rivals[0]["ms"] / 2 and ours["ms"] <= NEAR_FLOOR * floor
            verdict = "met" if ratio >= ours["target"] else "met (floor)" if near else "MISSED"
            if ours["mb"] and rivals[0]["mb"] and ours["mb"] > rivals[0]["mb"] + MEMORY_NOISE:
                verdict += "; more memory"
        found.append({**ours, "rivals": rivals, "floor": floor, "ratio": ratio, "verdict": verdict})
    return found


def _ms(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def console(records: list[dict]) -> str:
    lines = []
    for race in races(records):
        floor = f", floor {_ms(race['floor'])} ms" if race["floor"] else ""
        memory = "" if race["mb"] is None else f", {race['mb']} MB"
        ours = f"{_ms(race['ms'])} ms{memory}{floor}"
        lines.append(f"{race['work']}, {race['shape']}: {ours}  {race['verdict']}")
        for rival in race["rivals"]:
            memory = "" if rival["mb"] is None else f"{rival['mb']:>9.1f} MB"
            ratio = rival["ms"] / race["ms"]
            lines.append(
                f"    {rival['contender']:<26}{_ms(rival['ms']):>8} ms{ratio:>8.2f}x{memory}"
            )
    return "\n".join(lines)


def markdown(found: list[dict]) -> str:
    lines = [
        "| work | shape | ours, ms | best rival | its ms | ratio | floor, ms | MB, both | target |",
        "|---|---|--:|---|--:|--:|--:|--:|---|",
    ]
    for race in found:
        rival = race["rivals"][0] if race["rivals"] else {}
        cells = [
            race["work"],
            ", ".join(
                filter(None, [race["shape"], race["label"], race["device"].replace("cpu", "")])
            ),
            _ms(race["ms"]),
            rival.get("contender", ""),
            _ms(rival.get("ms")),
            f"{race['ratio']:.3g}x" if rival else "",
            _ms(race["floor"]),
            ""
            if None in (race["mb"], rival.get("mb"))
            else f"{race['mb']:.0f} / {rival['mb']:.0f}",
            race["verdict"].replace("MISSED", "**missed**"),
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def plot(found: list[dict], path: Path) -> None:
    found = [race for race in found if race["ratio"]]
    figure = Figure(figsize=(10, 1 + 0.3 * len(found)), layout="constrained")
    axes = figure.subplots()
    names = [
        f"{race['work']} ({race['shape'].split(', ')[-1]}, {race['device']})" for race in found
    ]
    bars = axes.barh(names, [race["ratio"] for race in found])
    axes.bar_label(
        bars,
        [f"{race['ratio']:.3g}x  {race['rivals'][0]['contender']}" for race in found],
        padding=3,
    )
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("times as fast as the fastest plain-PyTorch rival")
    axes.margins(x=0.5)
    axes.invert_yaxis()
    figure.savefig(path, dpi=90)


def fill(page: str, name: str, table: str) -> None:
    """Replaces what stands between <!-- name --> and <!-- end --> in a page of the docs."""
    path = ROOT / "docs" / page
    path.write_text(
        re.sub(f"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", rf"\1{table}\n\2", path.read_text())
    )


def main() -> None:
    found = races(read(RESULTS))
    usual = [race for race in found if not race["shape"].startswith("with ")]
    sweep = sorted((race for race in found if race not in usual), key=lambda race: race["work"])
    fill("benchmarks.md", "main", markdown(usual))
    fill("benchmarks.md", "sweep", markdown(sweep))
    plot(
        [race for race in usual if not race["label"] and "float32" not in race["shape"]] or usual,
        ROOT / "docs/speed.png",
    )


if __name__ == "__main__":
    main()
