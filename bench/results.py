"""Timings as they are stored, and each race's outcome."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "bench/results.jsonl"
OURS = "ours"
PRODUCTS = "torch's products"  # a rival that does only the work's large matrix products


@dataclass
class Timing:
    work: str
    shape: str
    contender: str
    ms: float
    precision: str = ""
    mb: float | None = None  # how far one call raises the peak of memory
    target: float | None = None  # times as fast as the fastest rival
    limit_ms: float | None = None
    floor_ms: float | None = None  # the work's multiply-adds at the chip's peak
    count: int | None = None  # how many `unit` one call does, where a rate says more than a time
    unit: str = ""
    headline: bool = False
    machine: str = ""  # with the run's label
    version: str = ""

    @property
    def race(self) -> tuple[str, str, str]:
        return self.machine, self.work, self.shape


@dataclass
class Race:
    """Each contender at its best precision."""

    ours: Timing
    rivals: list[Timing]  # that do the whole work, fastest first
    products: Timing | None

    @property
    def ratio(self) -> float | None:
        return self.rivals[0].ms / self.ours.ms if self.rivals else None

    @property
    def met(self) -> bool | None:
        """Whether every target is met; None if there is none."""
        ours, kept = self.ours, []
        if ours.limit_ms:
            kept.append(ours.ms <= ours.limit_ms)
        if ours.target and self.ratio:
            kept.append(self.ratio >= ours.target)
        return all(kept) if kept else None


def races(timings: list[Timing]) -> list[Race]:
    fields: dict[tuple, dict[str, Timing]] = {timing.race: {} for timing in timings}
    for timing in sorted(timings, key=lambda timing: timing.ms):
        fields[timing.race].setdefault(timing.contender, timing)
    found = []
    for field in fields.values():
        if ours := field.pop(OURS, None):
            products = field.pop(PRODUCTS, None)
            found.append(Race(ours, list(field.values()), products))
    return found


def read(path: Path) -> list[Timing]:
    return [Timing(**json.loads(line)) for line in path.read_text().splitlines()]


def merge(path: Path, fresh: list[Timing], *, whole_run: bool) -> None:
    """A whole run replaces all that its machine had; a part replaces its own races."""
    machines, rerun = {timing.machine for timing in fresh}, {timing.race for timing in fresh}
    kept = [
        timing
        for timing in (read(path) if path.exists() else [])
        if not (timing.machine in machines if whole_run else timing.race in rerun)
    ]
    path.write_text("".join(json.dumps(asdict(timing)) + "\n" for timing in kept + fresh))
