"""A table's columns by name, as text, ids or numbers, with errors that name the line and cause."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import InputError
from .texts import Texts
from .values import NOT_GIVEN, cell_fault, id_key, key, label, listed, readings, sample, spelling

# A file or a folder of parts; a pandas, Arrow or polars table; rows as dicts; columns by name.
type TableSource = (
    str | Path | pd.DataFrame | pa.Table | Sequence[Mapping[str, Any]] | Mapping[str, Any]
)
# Python's own values, for a short or a mixed column, or else Arrow's.
type Cells = list | pa.ChunkedArray

_USUAL_NAMES = {
    **{
        name: (f"{name}_id", f"{name}id", f"{name}-id")
        for name in ("user", "item", "group", "booking", "friend")
    },
    "time": ("timestamp", "datetime", "date"),
    "latitude": ("lat",),
    "longitude": ("lon", "lng"),
}


def spellings(column: str, renames: Mapping[str, str]) -> list[str]:
    """The names that one of our columns may have, the preferred first."""
    if column in renames:
        return [key(renames[column]), column]
    taken = set(map(key, renames.values()))
    own = [] if column == "time" and column in taken else [key(column)]  # a context may be Time
    return [*own, *(name for name in _USUAL_NAMES.get(column, ()) if name not in taken)]


def row_number(row: int) -> str:
    return f"row {row + 1}"


@dataclass
class Table:
    name: str
    header: list[str]
    columns: list[Cells]
    place: Callable[[int], str] = row_number  # where a row of the source stands in it
    renames: Mapping[str, str] = field(default_factory=dict)  # the source's names for our columns
    rows: np.ndarray | None = None  # each one's number in the source, once they differ
    notes: list[str] = field(default_factory=list)
    _used: set[int] = field(default_factory=set)  # shared with the tables made from this one
    _positions: dict[str, int | None] = field(default_factory=dict, init=False)
    _ids: dict[str, Texts] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def position(self, column: str) -> int | None:
        if column not in self._positions:
            self._positions[column] = self._find(column)
        return self._positions[column]

    def _find(self, column: str) -> int | None:
        keys = list(map(key, self.header))
        for wanted in spellings(column, self.renames):
            if keys.count(wanted) > 1:
                raise InputError(f"{self.name} has two columns named {wanted!r}")
            if wanted in keys:
                return keys.index(wanted)
        return None

    def __contains__(self, column: str) -> bool:
        return self.position(column) is not None

    def require(self, column: str) -> int:
        position = self.position(column)
        if position is None:
            raise InputError(
                f"{self.name} has no column {self.renames.get(column, column)!r}; "
                f"it has {sample(self.header, 12)}"
            )
        return position

    def __getitem__(self, column: str) -> Cells:
        self._used.add(position := self.require(column))
        return self.columns[position]

    def as_named(self) -> "Table":
        """The same table, for columns that the user names: these go by the source's own names."""
        return replace(self, renames={}) if self.renames else self

    def unused(self) -> list[str]:
        """The named columns that nothing has read."""
        return [name for i, name in enumerate(self.header) if i not in self._used and key(name)]

    def fail(self, bad: np.ndarray, column: str, cause: str) -> NoReturn:
        row = int(np.argmax(bad))
        value = spelling(self[column][row])
        shown = f" {value[:60]!r}" if value else ""
        place = self.place(row if self.rows is None else int(self.rows[row]))
        raise InputError(f"{self.name}, {place}: {self.renames.get(column, column)}{shown} {cause}")

    def check(self, bad: np.ndarray, column: str, cause: str) -> None:
        if bad.any():
            self.fail(bad, column, cause)

    def take(self, rows: np.ndarray) -> "Table":
        columns = [
            [cells[row] for row in rows.tolist()] if isinstance(cells, list) else cells.take(rows)
            for cells in self.columns
        ]
        return replace(self, columns=columns, rows=rows if self.rows is None else self.rows[rows])

    def filter(self, wanted: np.ndarray) -> "Table":
        return self if wanted.all() else self.take(np.flatnonzero(wanted))

    def exploded(self, column: str, split: Callable[[Any], list | None] = listed) -> "Table":
        """With a row for each entry of a cell that `split` makes a list of. An empty list leaves
        one empty cell."""
        cells = self[column]
        if split is listed and not isinstance(cells, list) and not _may_hold_lists(cells):
            return self
        values, rows = distinct(cells)
        found = [split(value) for value in values]
        if all(entries is None for entries in found):
            return self
        lists = [
            [value] if entries is None else entries or [None]
            for value, entries in zip(values, found, strict=True)
        ]
        by_row = lists if rows is None else [lists[row] for row in rows.tolist()]
        table = self.take(np.repeat(np.arange(len(self)), [len(entries) for entries in by_row]))
        table.columns[self.require(column)] = [entry for entries in by_row for entry in entries]
        return table

    def text(self, column: str) -> Texts:
        """Trimmed, with "" for an empty cell."""
        return texts(self[column])

    def ids(self, column: str, *, optional: bool = False) -> Texts:
        """As the table spells them. With `optional`, an empty cell is ""."""
        if column in self._ids:
            return self._ids[column]
        values, rows = distinct(self[column])
        if optional:  # #N/A is how a spreadsheet says "none"
            values = [None if type(v) is str and v == "#N/A" else v for v in values]
        faults = list(map(cell_fault, values))
        if any(faults):
            bad = np.array([fault is not None for fault in faults])
            by_row = np.arange(len(bad)) if rows is None else rows
            self.fail(bad[by_row], column, str(faults[by_row[np.argmax(bad[by_row])]]))
        ids = Texts.of(map(spelling, values), rows)
        if all(map(id_key, ids.values)):
            self._ids[column] = ids
        elif not optional:
            self.fail(ids.map(id_key, object) == "", column, "is empty")
        return ids

    def numbers(self, column: str, *, optional: bool = False) -> np.ndarray:
        """With `optional`, an empty cell is NaN."""
        values = plain_numbers(self[column])
        if values is None:
            values = self._spelled_numbers(column)
        if not np.isfinite(values).all():
            self.check(np.isinf(values), column, "is not a number")
            self.check(np.isnan(values) & (not optional), column, "is empty")
        return values

    def _spelled_numbers(self, column: str) -> np.ndarray:
        """Cells such as 3,5 or 3.5 show the column's decimal mark, which settles those as 1,234."""
        cells = self.text(column)
        found = {cell: readings(cell) for cell in cells.values}
        shown = {mark for marks in found.values() if len(marks) == 1 for mark in marks}

        def value(cell: str) -> float:
            marks = found[cell]
            if not marks:
                if label(cell) not in NOT_GIVEN:
                    self.fail(cells.array() == cell, column, "is not a number")
                return math.nan
            if len(set(marks.values())) == 1:
                return float(next(iter(marks.values())))
            if shown == {","} and "," in cell:
                return float(marks[","])
            if "," not in shown and "." in cell:
                return float(marks["."])
            self.fail(cells.array() == cell, column, "may be a decimal or thousands")

        return cells.map(value, float)

    def coordinates(self) -> dict[str, np.ndarray]:
        """`latitude` and `longitude` in degrees, NaN where empty; nothing if there are none."""
        if "latitude" not in self and "longitude" not in self:
            return {}
        degrees = {name: self.numbers(name, optional=True) for name in ("latitude", "longitude")}
        unplaced = np.isnan(degrees["latitude"]) & np.isnan(degrees["longitude"])
        for name, limit in (("latitude", 90), ("longitude", 180)):
            self.check(np.abs(degrees[name]) > limit, name, f"is not from -{limit} to {limit}")
            self.check(np.isnan(degrees[name]) & ~unplaced, name, "is empty, but the other is not")
        return degrees


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def _may_hold_lists(cells: pa.ChunkedArray) -> bool:
    return is_text(cells.type) and bool(pc.any(pc.match_substring(cells, "[")).as_py())


def distinct(cells: Cells) -> tuple[list, np.ndarray | None]:
    """Values that stand for every row, and each row's place among them; None for one each."""
    if isinstance(cells, list):
        return cells, None
    values = pc.unique(cells)
    rows = pc.index_in(cells, values).to_numpy()
    if pa.types.is_float32(values.type):  # as NumPy's, which know how many digits they hold
        return list(values.to_numpy(zero_copy_only=False)), rows
    return values.to_pylist(), rows


def texts(cells: Cells) -> Texts:
    values, rows = distinct(cells)
    return Texts.of(map(spelling, values), rows)


def plain_numbers(cells: Cells) -> np.ndarray | None:
    """A column that needs no spelling out: typed numbers, or text such as 3.5. Otherwise None."""
    if isinstance(cells, list):
        typed = all(type(cell) in (float, np.float64, np.int64) for cell in cells)
        return np.array(cells, float) if typed else None
    if is_text(cells.type):
        cells = pc.if_else(pc.equal(cells, ""), None, cells)
    elif not (pa.types.is_integer(cells.type) or pa.types.is_float64(cells.type)):
        return None
    numbers = cast(cells, pa.float64())
    return None if numbers is None else np.array(numbers)


def cast(cells: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray | None:
    """None unless every cell converts."""
    try:
        cells[:64].cast(kind)  # Arrow is slow to fail on a long column
        return cells.cast(kind)
    except pa.ArrowInvalid:
        return None
