"""One table from a file or a DataFrame, with errors that name the file, line and cause."""

import csv
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from ...errors import InputError
from ..ids import sample

SUFFIXES = (".csv", ".tsv", ".parquet")
HEADER_LINES = 30  # how far down a header may stand
_DELIMITERS = ",;\t|"
_USUAL_NAMES = {
    **{name: (f"{name}_id", f"{name}id") for name in ("user", "item", "group", "booking")},
    "time": ("timestamp", "datetime", "date"),
    "latitude": ("lat",),
    "longitude": ("lon", "lng"),
}

TableSource: TypeAlias = str | Path | pd.DataFrame


def key(name: object) -> str:
    """A column's name without its case and spacing."""
    return "_".join(str(name).lstrip("\ufeff").replace("_", " ").casefold().split())


def _spellings(column: str, renames: Mapping[str, str]) -> list[str]:
    """The names that one of our columns may have, the preferred first."""
    if column in renames:
        return [key(renames[column]), key(column)]
    taken = set(map(key, renames.values()))
    return [key(column), *(name for name in _USUAL_NAMES.get(column, ()) if name not in taken)]


@dataclass
class Table:
    name: str
    data: pa.Table
    renames: Mapping[str, str]  # the file's name for each of our columns
    place: Callable[[int], str]  # where a row stands in the source
    claimed: Sequence[str] = ()  # contexts and criteria, which are none of our own columns

    def __len__(self) -> int:
        return self.data.num_rows

    def _position(self, column: str) -> int | None:
        names = [key(name) for name in self.data.column_names]
        for wanted in _spellings(column, self.renames):
            if column == "time" and wanted in map(key, self.claimed) and column not in self.renames:
                continue
            if names.count(wanted) > 1:
                raise InputError(f"{self.name} has two columns named {wanted!r}")
            if wanted in names:
                return names.index(wanted)
        return None

    def other_columns(self, *columns: str) -> list[str]:
        own = set(map(self._position, columns))
        return [name for i, name in enumerate(self.data.column_names) if i not in own and key(name)]

    def __contains__(self, column: str) -> bool:
        return self._position(column) is not None

    def __getitem__(self, column: str) -> pa.ChunkedArray:
        position = self._position(column)
        if position is None:
            raise InputError(
                f"{self.name} has no column {self.renames.get(column, column)!r}; "
                f"it has {sample(self.data.column_names, 12)}"
            )
        return self.data.column(position)

    def fail(self, bad: np.ndarray, column: str, cause: str) -> NoReturn:
        row = int(np.argmax(bad))
        value = self[column][row].as_py()
        shown = "" if value in (None, "") else f" {str(value)[:60]!r}"
        name = self.renames.get(column, column)
        raise InputError(f"{self.name}, {self.place(row)}: {name}{shown} {cause}")

    def check(self, bad: np.ndarray | pa.ChunkedArray, column: str, cause: str) -> None:
        bad = np.asarray(bad)
        if bad.any():
            self.fail(bad, column, cause)

    def filter(self, wanted: np.ndarray) -> "Table":
        rows = np.flatnonzero(wanted)
        return replace(self, data=self.data.take(rows), place=lambda r: self.place(rows[r]))

    def text(self, column: str) -> pa.ChunkedArray:
        """Trimmed, with "" for an empty cell."""
        try:
            return _text(self[column])
        except pa.ArrowException as error:
            raise InputError(f"{self.name}: {column} cannot be read as text ({error})") from error

    def ids(self, column: str) -> pa.ChunkedArray:
        cells = self[column]
        if pa.types.is_floating(cells.type):
            limit = 2.0 ** (53 if cells.type == pa.float64() else 24)
            self.check(np.abs(cells.to_numpy()) >= limit, column, "has lost digits as a float")
        ids = self.text(column)
        self.check(pc.equal(ids, ""), column, "is empty")
        if pa.types.is_integer(cells.type):
            return ids
        mangled = pc.unique(ids)
        mangled = mangled.filter(pc.match_substring_regex(mangled, r"^\d[.,]\d+E\+\d\d$"))
        self.check(pc.is_in(ids, mangled), column, "looks like an id that a spreadsheet rounded")
        return ids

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

    def numbers(self, column: str, *, optional: bool = False) -> np.ndarray:
        """With `optional`, an empty cell is NaN."""
        cells = self.text(column)
        commas = cells.filter(pc.match_substring(cells, ","))
        if (
            len(commas)
            and pc.all(pc.match_substring_regex(commas, r"^-?[1-9]\d{0,2},\d{3}$")).as_py()
        ):
            self.fail(
                np.asarray(pc.match_substring(cells, ",")), column, "may be a decimal or thousands"
            )
        blank = np.asarray(
            pc.is_in(pc.utf8_lower(cells), pa.array(["", "na", "n/a", "nan", "null"]))
        )
        values = as_numbers(cells)
        self.check(~np.isfinite(values) & ~blank, column, "is not a number")
        self.check(blank & (not optional), column, "is empty")
        return values


def as_numbers(cells: pa.ChunkedArray) -> np.ndarray:
    """NaN where the text is no number. A comma is a decimal point."""
    cells = pc.replace_substring(cells, ",", ".")
    number = pc.match_substring_regex(cells, r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$")
    return np.array(pc.if_else(number, cells, None).cast(pa.float64()))


def _text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_floating(cells.type):
        whole = pc.and_(pc.equal(cells, pc.trunc(cells)), pc.less(pc.abs(cells), 2.0**53))
        digits = pc.if_else(whole, cells, None).cast(pa.int64()).cast(pa.string())
        cells = pc.if_else(pc.is_nan(cells), None, pc.coalesce(digits, cells.cast(pa.string())))
    return pc.utf8_trim_whitespace(cells.cast(pa.string())).fill_null("")


def read_table(
    source: TableSource,
    required: Sequence[str],
    renames: Mapping[str, str] | None = None,
    name: str = "the table",
) -> Table:
    """Reads a table that has the `required` columns. Empty rows are dropped."""
    renames = renames or {}
    try:
        if isinstance(source, pd.DataFrame):
            table = Table(name, _from_frame(source), renames, lambda row: f"row {row + 1}")
        elif (path := Path(source)).suffix.lower() == ".parquet":
            data = pyarrow.parquet.read_table(path)
            table = Table(str(path), data, renames, lambda row: f"row {row + 1}")
        else:
            table = _read_csv(path, required, renames)
    except UnicodeDecodeError as error:
        raise InputError(f"{source} is not UTF-8 text; save it as 'CSV UTF-8'") from error
    except (pa.ArrowException, csv.Error) as error:
        where = name if isinstance(source, pd.DataFrame) else source
        advice = "; save it as 'CSV UTF-8'" if "UTF8" in str(error) else ""
        raise InputError(f"{where} cannot be read: {error}{advice}") from error
    for column in required:
        table[column]
    blank = np.ones(len(table), bool)
    for cells in table.data.columns:
        if blank.any() and not pa.types.is_nested(cells.type):
            blank &= np.asarray(pc.equal(_text(cells), ""))
    return table.filter(~blank) if blank.any() else table


def _from_frame(frame: pd.DataFrame) -> pa.Table:
    def array(cells: pd.Series) -> pa.Array:
        # Objects may mix numbers and text, or hold integers past 64 bits.
        return pa.array(cells.map(str, na_action="ignore") if cells.dtype == object else cells)

    arrays = [array(frame.iloc[:, i]) for i in range(frame.shape[1])]
    return pa.table(arrays, names=[str(name) for name in frame.columns])


def _find_header(
    path: Path, required: Sequence[str], renames: Mapping[str, str]
) -> tuple[int, str, list[str]]:
    """The first line that names the required columns: its number, delimiter and names."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = list(itertools.islice(file, HEADER_LINES))
    for number, line in enumerate(lines, 1):
        several = any(delimiter in line for delimiter in _DELIMITERS)
        try:
            delimiter = csv.Sniffer().sniff(line, _DELIMITERS).delimiter if several else ","
        except csv.Error:
            continue
        names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        keys = set(map(key, names))
        if any(keys) and all(keys.intersection(_spellings(c, renames)) for c in required):
            return number, delimiter, names
    first = next((line.strip() for line in lines if line.strip()), None)
    if first is None:
        raise InputError(f"{path} is empty")
    wanted = ", ".join(renames.get(column, column) for column in required)
    raise InputError(
        f"{path} has no header with the columns {wanted}; it starts {first[:80]!r}. "
        "Name your columns with --column, as in --column user=guest_id"
    )


def _read_csv(path: Path, required: Sequence[str], renames: Mapping[str, str]) -> Table:
    header, delimiter, names = _find_header(path, required, renames)

    def records(strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """Each record with its first line. Slow, so only for finding faults."""
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(
                itertools.islice(file, header, None), delimiter=delimiter, strict=strict
            )
            line = header + 1
            try:
                for cells in reader:
                    if len(cells) == len(names):
                        yield line, cells
                    elif "".join(cells).strip():
                        raise InputError(
                            f"{path}, line {line}: {len(cells)} cells, but the header "
                            f"has {len(names)}"
                        )
                    line = header + reader.line_num + 1
            except csv.Error as error:
                raise InputError(f"{path}, line {line}: a quote is not closed ({error})") from error

    def verify() -> int:
        return sum(1 for _ in records(strict=True))

    def ragged(row: pyarrow.csv.InvalidRow) -> str:
        return "error" if row.text.replace(delimiter, "").strip() else "skip"

    columns = [str(i) for i in range(len(names))]
    try:
        data = pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(skip_rows=header, column_names=columns),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, invalid_row_handler=ragged
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(columns, pa.string())),
        )
    except pa.ArrowInvalid:
        if verify():
            raise
        data = pa.table({column: pa.array([], pa.string()) for column in columns})
    if any(pc.any(pc.match_substring(cells, "\n")).as_py() for cells in data.columns):
        verify()  # an open quote would have swallowed the rows after it

    def place(row: int) -> str:
        return f"line {next(itertools.islice(records(), row, None))[0]}"

    table = Table(str(path), data.rename_columns([name.strip() for name in names]), renames, place)
    # Exports that were joined end to end repeat their header.
    repeat = np.full(len(table), len(names) > 1)
    for cells, name in zip(data.columns, names, strict=True):
        if repeat.any():
            repeat &= np.asarray(pc.equal(pc.utf8_trim(cells, "\ufeff "), name.strip()))
    return table.filter(~repeat) if repeat.any() else table
