"""One pass over a log in order of time, in which a request is made before its event is known.

Training, evaluation and `add` all feed the same `Index`, so none of them can see the future.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .additions import Additions, columns_of, rows_of
from .dataset import Dataset
from .index import Index
from .io.times import DAY, UNIX_SECONDS
from .protocol import TRAIN

_YEAR = 365 * DAY


def with_clock(data: Dataset) -> Dataset:
    """Ready to be replayed, if it was split by time. Plain numbers are taken for Unix time where
    they lie in its range, in any of its units. Otherwise the training events span a year."""
    first, last = data.up_to(TRAIN).time_span
    low, high = UNIX_SECONDS
    units = [unit for unit in (1, 1e-3, 1e-6, 1e-9) if low <= first * unit and last * unit <= high]
    calendar = data.dates or bool(units) or not last > first
    return data.with_protocol(
        replayed=data.protocol.holdout == "time" and data.timed,
        seconds_per_unit=float(
            1 if data.dates or not last > first else units[0] if units else _YEAR / (last - first)
        ),
        calendar=calendar,
    )


class Replay:
    """Visits with no time count as known from the start."""

    def __init__(self, data: Dataset) -> None:
        self.data = data
        tables = {"user_items": data.user_items, "group_items": data.group_items}
        self._tables = {
            name: table.sort_values("time", kind="stable", na_position="first")
            for name, table in tables.items()
            if "time" in table
        }
        self._columns = {name: columns_of(table) for name, table in self._tables.items()}

    def start_of_day(self, times: np.ndarray) -> np.ndarray:
        day = DAY / self.data.protocol.seconds_per_unit
        return times // day * day

    def states(self, horizons: np.ndarray) -> Iterator[tuple[Index, np.ndarray]]:
        """For requests that each know the visits before their horizon: an index of exactly those,
        with the requests that it serves. Each index is good until the next is asked for."""
        if not len(horizons):
            return
        order = np.argsort(horizons, kind="stable")
        known = {
            name: np.searchsorted(np.nan_to_num(columns["time"], nan=-np.inf), horizons[order])
            for name, columns in self._columns.items()
        }
        starts = np.flatnonzero(np.diff(np.sum(list(known.values()), 0), prepend=-1)).tolist()
        taken = {name: int(counts[0]) for name, counts in known.items()}
        first = {name: table.iloc[: taken[name]] for name, table in self._tables.items()}
        index = Index(replace(self.data, **first), recency_slack=0.01)
        for start, end in zip(starts, [*starts[1:], len(order)], strict=True):
            events = {}
            for name, columns in self._columns.items():
                if (count := int(known[name][start])) > taken[name]:
                    events[name], taken[name] = rows_of(columns, slice(taken[name], count)), count
            index.add(Additions(events))
            yield index, order[start:end]
