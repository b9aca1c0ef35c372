"""One file as a table, by the library that its ending calls for."""

import json
import re
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from ...errors import InputError
from .delimited import read_delimited
from .frames import of_arrow, of_rows
from .headers import HEADER_LINES, Wanted, without_repeated_headers
from .table import Table
from .values import key, sample, spelling

_PACKED = (".gz", ".bz2", ".zst")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_JSON_LINES = (".jsonl", ".ndjson")
SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", *_WORKBOOKS, *_JSON_LINES, ".json")


def format_of(path: Path) -> str:
    """The ending, without that of its compression."""
    packed = path.suffix.lower() in _PACKED
    return (path.with_suffix("") if packed else path).suffix.lower()


def read_file(path: Path, wanted: Wanted, encoding: str | None, table: str) -> Table:
    """Any ending that names no other format is delimited text. `table` chooses among sheets."""
    ending = format_of(path)
    try:
        if ending == ".parquet":
            with pyarrow.parquet.ParquetFile(path) as file:
                return of_arrow(file.read(use_threads=False), str(path))
        if ending in _WORKBOOKS:
            return without_repeated_headers(_read_workbook(path, wanted, table), wanted)
        if ending in (*_JSON_LINES, ".json"):
            return _read_json(_text(path, encoding), str(path))
        content = _text(path, encoding).encode()
        return without_repeated_headers(read_delimited(content, str(path), wanted), wanted)
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist") from error
    except (pa.ArrowException, OSError, UnicodeEncodeError) as error:
        raise InputError(f"{path} cannot be read: {error}") from error


def _text(path: Path, encoding: str | None) -> str:
    content = path.read_bytes()
    if path.suffix.lower() in _PACKED:
        codec = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}[path.suffix.lower()]
        content = pa.input_stream(pa.py_buffer(content), compression=codec).read()
    try:
        return content.decode(encoding or "utf-8").removeprefix("\ufeff")
    except LookupError as error:
        raise InputError(f"the encoding {encoding!r} is unknown") from error
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding or 'UTF-8'} text; save it as 'CSV UTF-8', or name its "
            "encoding, as in --encoding cp1252 or --encoding utf-16"
        ) from error


def _read_json(text: str, name: str) -> Table:
    """One object on each line, or one array of them."""
    whole = text.lstrip().startswith("[")
    rows, lines = [], []
    for number, line in enumerate([text] if whole else re.split(r"\r\n?|\n", text), 1):
        try:
            if line := line.strip("\ufeff \t\r\n"):
                rows.append(json.loads(line, object_pairs_hook=_row))
                lines.append(number)
        except (ValueError, RecursionError) as error:
            place = "" if whole else f", line {number}"
            raise InputError(f"{name}{place}: this is not a row in JSON ({error})") from error
    if not rows:
        raise InputError(f"{name} is empty")
    table = of_rows(rows[0] if whole else rows, name)
    if not whole:
        table.place = lambda row: f"line {lines[row]}"
    return table


def _row(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(row := dict(pairs)) < len(pairs):
        raise ValueError("a name stands twice")
    return row


def _read_workbook(path: Path, wanted: Wanted, table: str) -> Table:
    """The sheet that has the wanted columns, or among several the one with the table's name."""
    import python_calamine

    try:
        can_merge = format_of(path) != ".ods"
        with python_calamine.CalamineWorkbook.from_path(path) as book:
            sheets = {name: _sheet_rows(book, name, can_merge) for name in book.sheet_names}
    except python_calamine.CalamineError as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    headers: dict[str, int] = {}
    for name, rows in sheets.items():
        for number, row in enumerate(rows[:HEADER_LINES]):
            if wanted.named_in([spelling(cell) for cell in row]):
                headers.setdefault(name, number)
    chosen = [name for name in headers if key(name) == key(table)] or list(headers)
    if not chosen:
        first = (
            ",".join(map(spelling, row)) for rows in sheets.values() for row in rows if any(row)
        )
        raise wanted.missing(str(path), next(first, ""))
    if len(chosen) > 1:
        raise InputError(f"{path} has several sheets that fit, {sample(chosen)}; keep one")
    (name,) = chosen
    top = headers[name]
    header, *rows = sheets[name][top:]
    columns = [[row[i] for row in rows] for i in range(len(header))]
    others = [other for other in sheets if other != name and sheets[other]]
    return Table(
        str(path),
        [spelling(cell) for cell in header],
        columns,
        place=lambda row: f"row {top + row + 2}",
        notes=[f"{path}: the sheet {name!r} was read, and not {sample(others)}"] if others else [],
    )


def _sheet_rows(book: Any, name: str, can_merge: bool) -> list[list]:
    """A cell that is merged down over several rows stands in each of them."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=can_merge)
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    rows = [list(map(_sheet_cell, row)) for row in rows]
    for (top, column), (bottom, _) in sheet.merged_cell_ranges if can_merge else ():
        for row in rows[top + 1 : bottom + 1]:
            if column < len(row):
                row[column] = rows[top][column]
    return rows


def _sheet_cell(cell: Any) -> Any:
    """An error as its text. So too a number past a spreadsheet's 15 digits, which is no id."""
    if isinstance(cell, float | int) and abs(cell) >= 1e15:
        return f"{cell:.14E}"
    return getattr(cell, "value", cell)
