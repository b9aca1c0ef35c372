"""Times a race's leaders again in turns, so that a machine whose speed drifts favours none."""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

from .results import OURS, PRODUCTS, Timing

TURNS = 9
TURN_SECONDS = 0.05
LONGEST_MS = 1000  # a longer call already spans the drift


class Entry(NamedTuple):
    timing: Timing
    run: Callable


class Rematch:
    def __init__(self):
        self.race, self.entries = None, []

    def enter(self, timing, run):
        """Keeps ours, torch's products and the two fastest rivals, and frees the others' memory."""
        entries = sorted([*self.entries, Entry(timing, run)], key=lambda entry: entry.timing.ms)
        always = [entry for entry in entries if entry.timing.contender in (OURS, PRODUCTS)]
        self.entries = always + [entry for entry in entries if entry not in always][:2]

    def finish(self):
        """Replaces the timings."""
        entries, self.entries = self.entries, []
        if len(entries) < 2 or max(timing.ms for timing, _ in entries) > LONGEST_MS:
            return
        turns = [[_turn(run) for _, run in entries] for _ in range(TURNS)]
        for (timing, _), seconds in zip(entries, zip(*turns, strict=True), strict=True):
            timing.ms = round(statistics.median(seconds) * 1e3, 4)


def _turn(run):
    run()  # to fill the caches
    times = []
    while len(times) < 2 or sum(times) < TURN_SECONDS:
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return statistics.median(times)
