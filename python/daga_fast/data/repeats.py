"""Recognises an added row that the data already holds, at a cost that follows the added rows."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import pandas as pd

from .additions import Columns, rows_of


class KeyedRows:
    """The times and bookings of a table's rows, by owner and item."""

    def __init__(self, table: Callable[[], Columns]) -> None:
        self._table = table
        self._added: dict[int, list[tuple[float, int]]] = {}

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The pairs, times and bookings of the rows that have either."""
        table = self._table()
        table = rows_of(table, is_keyed(table))
        pairs = _pairs(table)
        order = np.argsort(pairs)
        return pairs[order], _times(table)[order], _bookings(table)[order]

    def add(self, rows: Columns) -> None:
        for pair, time, booking in _keys(rows_of(rows, is_keyed(rows))):
            self._added.setdefault(pair, []).append((time, booking))

    def holds(self, rows: Columns, same_time: Callable[[float, float], bool]) -> np.ndarray:
        """Whether each row has the owner and item of one here, and its booking or its time."""
        pairs, times, bookings = self._sorted
        wanted = _pairs(rows)
        starts, ends = pairs.searchsorted(wanted).tolist(), pairs.searchsorted(wanted + 1).tolist()
        found = np.zeros(len(wanted), bool)
        for row, (pair, time, booking) in enumerate(_keys(rows)):
            others = self._added.get(pair, [])
            if starts[row] < ends[row]:
                own = slice(starts[row], ends[row])
                others = [*others, *zip(times[own].tolist(), bookings[own].tolist(), strict=True)]
            found[row] = any((b and b == booking) or same_time(t, time) for t, b in others)
        return found


def is_keyed(rows: Columns) -> np.ndarray:
    """Whether each row has a time or a booking, by which it can be known again."""
    return ~np.isnan(_times(rows)) | (_bookings(rows) != 0)


def repeats_within(rows: Columns) -> np.ndarray:
    """Whether each row has the owner and item of an earlier one, and its booking or its time."""
    timed, booked, found = set(), set(), []
    for pair, time, booking in _keys(rows):
        found.append((pair, time) in timed or (pair, booking) in booked)
        if not math.isnan(time):
            timed.add((pair, time))
        if booking:
            booked.add((pair, booking))
    return np.array(found, bool)


def digest(table: str, rows: Columns) -> str:
    """Of rows with no time or booking, in any order. It holds numbers alone, and no id."""
    names = sorted(n for n in rows if n.startswith(("owner", "item", "rating", "cont", "crit")))
    values = pd.DataFrame({name: rows[name].astype(np.float64) for name in names})
    return f"{table} {pd.util.hash_pandas_object(values, index=False).to_numpy().sum():016x}"


def _pairs(rows: Columns) -> np.ndarray:
    return rows["owner"].astype(np.int64) << 32 | rows["item"]


def _times(rows: Columns) -> np.ndarray:
    return rows["time"] if "time" in rows else np.full(len(rows["item"]), np.nan)


def _bookings(rows: Columns) -> np.ndarray:
    return rows["booking"] if "booking" in rows else np.zeros(len(rows["item"]), np.int64)


def _keys(rows: Columns) -> Iterator[tuple[int, float, int]]:
    return zip(_pairs(rows).tolist(), _times(rows).tolist(), _bookings(rows).tolist(), strict=True)
