"""Any source of a table, read: a file, a folder of parts, or one in memory."""

import bisect
import itertools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import InputError
from .files import SUFFIXES, format_of, read_file
from .frames import in_memory, is_arrow
from .headers import Wanted
from .table import Cells, Table, TableSource, is_text, spellings
from .values import key, spelling


def is_table(source: object) -> bool:
    """Whether it can only be a table: a path or a frame, but no plain list or dict."""
    return isinstance(source, str | os.PathLike | pd.DataFrame) or is_arrow(source)


def read_table(
    source: TableSource,
    required: Sequence[str],
    renames: Mapping[str, str] | None = None,
    name: str = "the table",
    encoding: str | None = None,
) -> Table:
    """Reads a table that has the `required` columns. Empty rows are dropped."""
    wanted = Wanted(required, renames or {})
    if not isinstance(source, str | os.PathLike):
        table = in_memory(source, name)
    elif (path := Path(source)).is_dir():
        table = _read_parts(path, wanted, encoding, name)
    else:
        table = read_file(path, wanted, encoding, name)
    table.renames = wanted.renames
    if not table.header:  # no rows, and so no names
        table.header, table.columns = list(required), [[] for _ in required]
    for column in required:
        table.require(column)
    return _without_empty_rows(table)


def _without_empty_rows(table: Table) -> Table:
    empty: Sequence[int] = range(len(table))
    for name, cells in zip(table.header, table.columns, strict=True):
        if not name and not isinstance(cells, list) and not is_text(cells.type):
            continue  # an index that pandas wrote
        if isinstance(cells, list):
            empty = [row for row in empty if not spelling(cells[row])]
        else:
            rest = cells if isinstance(empty, range) else cells.take(empty)
            blank = pc.is_null(rest, nan_is_null=True)
            if is_text(rest.type):
                blank = pc.equal(pc.utf8_trim_whitespace(rest), "").fill_null(True)
            empty = [empty[row] for row in np.flatnonzero(blank).tolist()]
        if not empty:
            return table
    return table.take(np.delete(np.arange(len(table)), empty))


def _read_parts(folder: Path, wanted: Wanted, encoding: str | None, name: str) -> Table:
    """Every file below a folder, end to end, but for those that start with _ or a dot. A folder
    named COLUMN=VALUE gives its files that column."""
    parts = []
    for path in sorted(folder.rglob("*")):
        steps = path.relative_to(folder).parts
        if path.is_dir() or any(step.startswith(("_", ".", "~$")) for step in steps):
            continue
        if format_of(path) not in SUFFIXES:
            raise InputError(f"{path} stands among the parts of a table, but is no table file")
        implied = dict(unquote(step).split("=", 1) for step in steps[:-1] if "=" in step)
        own = [c for c in wanted.columns if not Wanted([c], wanted.renames).named_in([*implied])]
        part = read_file(path, Wanted(own, wanted.renames), encoding, name)
        for column, value in implied.items():
            if key(column) not in map(key, part.header):
                cell = "" if value == "__HIVE_DEFAULT_PARTITION__" else value
                part.columns.append(pa.chunked_array([pa.repeat(cell, len(part))]))
                part.header.append(column)
        parts.append(part)
    if not parts:
        raise InputError(f"{folder} holds no table file")
    by_name = [_by_name(part, wanted) for part in parts]
    header: dict[str, str] = {}
    for part, positions in zip(parts, by_name, strict=True):
        header |= {n: part.header[i] for n, i in positions.items() if n not in header}
    columns = [
        _end_to_end(
            [
                part.columns[positions[column]] if column in positions else [None] * len(part)
                for part, positions in zip(parts, by_name, strict=True)
            ]
        )
        for column in header
    ]
    starts = [0, *itertools.accumulate(map(len, parts))]

    def place(row: int) -> str:
        number = bisect.bisect_right(starts, row) - 1
        file = Path(parts[number].name).relative_to(folder)
        return f"{file}, {parts[number].place(row - starts[number])}"

    notes = [note for part in parts for note in part.notes]
    return Table(str(folder), list(header.values()), columns, place, notes=notes)


def _by_name(part: Table, wanted: Wanted) -> dict[str, int]:
    """Each column's position, under a name that is the same in every part."""
    positions = {key(name): i for i, name in enumerate(part.header) if key(name)}
    if len(positions) < sum(map(bool, map(key, part.header))):
        raise InputError(f"{part.name} has two columns of one name")
    for column in (*wanted.columns, "time", "booking"):
        names = spellings(column, wanted.renames)
        if found := next((name for name in names if name in positions), None):
            positions[names[0]] = positions.pop(found)
    return positions


def _end_to_end(pieces: list[Cells]) -> Cells:
    kinds = {None if isinstance(piece, list) else piece.type for piece in pieces}
    if len(kinds) == 1 and None not in kinds:
        return pa.chunked_array([c for piece in pieces for c in piece.chunks], kinds.pop())  # type: ignore[union-attr]
    return [
        c for piece in pieces for c in (piece if isinstance(piece, list) else piece.to_pylist())
    ]
