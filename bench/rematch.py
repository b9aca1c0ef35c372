"""Times a race's leaders again in turns, so that a machine whose speed drifts favours none."""

import statistics
import time

TURNS = 12
TURN_SECONDS = 0.05
LONGEST_MS = 1000  # a longer call already spans the drift


class Rematch:
    def __init__(self):
        self.race, self.entries = None, []

    def enter(self, record, run):
        """Keeps ours, the floor and the two fastest rivals, and lets go of the others' memory."""
        self.entries.append((record, run))
        self.entries.sort(key=lambda e: (e[0]["contender"] not in ("ours", "floor"), e[0]["ms"]))
        special = sum(record["contender"] in ("ours", "floor") for record, _ in self.entries)
        del self.entries[special + 2 :]

    def finish(self):
        """Replaces the records' times."""
        entries, self.entries = self.entries, []
        if len(entries) < 2 or max(record["ms"] for record, _ in entries) > LONGEST_MS:
            return
        turns = [[_turn(run) for _, run in entries] for _ in range(TURNS)]
        for (record, _), seconds in zip(entries, zip(*turns, strict=True), strict=True):
            record["ms"] = round(statistics.median(seconds) * 1e3, 4)


def _turn(run):
    run()  # to fill the caches
    times = []
    while len(times) < 2 or sum(times) < TURN_SECONDS:
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return statistics.median(times)
