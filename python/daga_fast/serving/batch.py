"""Many groups at once: a file of requests in, a streamed file of recommendations out."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from ..data import Dataset
from ..data.ids import split_ids
from ..data.io.table import TableSource, read_table
from ..errors import InputError
from ..storage.files import replacing, spreadsheet_safe
from .requests import Request

Requests: TypeAlias = TableSource | Mapping[object, Iterable[object]] | Iterable[Iterable[object]]


def read_requests(
    source: Requests, columns: Mapping[str, str], data: Dataset
) -> Iterator[tuple[str, Request]]:
    """Each request with its name.

    A table has `group` and either `user` (a row for each member), `members` (a list in one cell)
    or neither (known groups). A mapping holds members by name; a list is named by position.
    """
    if not isinstance(source, str | Path | pd.DataFrame):
        named = source.items() if isinstance(source, Mapping) else enumerate(source)
        yield from ((str(name), Request(members)) for name, members in named)
        return
    table = read_table(source, ("group",), columns, "the groups")
    names = data.groups.spelled_alike(table.text("group")).to_pylist()
    if "user" in table:
        rosters: dict[str, list[str]] = {}
        people = data.users.spelled_alike(table.text("user")).to_pylist()
        for name, user in zip(names, people, strict=True):
            rosters.setdefault(name, []).extend([user] if user else [])
        yield from ((name, Request(users, name)) for name, users in rosters.items())
    elif "members" in table:
        nested = pa.types.is_nested(table["members"].type)
        cells = (table["members"] if nested else table.text("members")).to_pylist()
        for name, cell in zip(names, cells, strict=True):
            yield name, Request((cell or []) if nested else split_ids(cell), name)
    elif table.data.num_columns > 1:
        raise InputError(
            f"{table.name} has more columns than group, but none named user or members"
        )
    else:
        yield from ((name, Request(group=name)) for name in names)


def rows_of(
    names: list[str], scores: np.ndarray, items: np.ndarray, ids: pa.Array, notes: dict[int, str]
) -> tuple[pa.Table, pa.Array]:
    """One row for each recommendation, and one with no item for a group that gets none. Also
    returns each row's item number."""
    listed = items >= 0
    listed[:, 0] = True
    group, rank = np.nonzero(listed)
    missing = items[listed] < 0
    numbers = pa.array(items[listed], mask=missing)
    remarks = [
        notes.get(i, "" if items[i, 0] >= 0 else "no item remains") for i in range(len(names))
    ]
    columns = {
        "group": pa.array(names, pa.string()).take(group),
        "rank": pa.array(rank + 1, mask=missing),
        "item": ids.take(numbers),
        "score": pa.array(scores[listed], mask=missing),
        "note": pa.array(remarks, pa.string()).take(group),
    }
    return pa.table(columns), numbers


def write(chunks: Iterable[pa.Table], path: Path) -> None:
    """As Parquet, or as CSV or TSV that a spreadsheet can open safely."""
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".tsv", ".parquet"):
        raise InputError(f"{path} must end in .csv, .tsv or .parquet")
    chunks = iter(chunks)
    if suffix != ".parquet":
        chunks = map(spreadsheet_safe, chunks)
    first = next(chunks)
    options = pyarrow.csv.WriteOptions(delimiter="\t" if suffix == ".tsv" else ",")
    with replacing(path) as partial:
        if suffix == ".parquet":
            writer = pyarrow.parquet.ParquetWriter(partial, first.schema)
        else:
            writer = pyarrow.csv.CSVWriter(str(partial), first.schema, write_options=options)
        with writer:
            writer.write_table(first)
            for chunk in chunks:
                writer.write_table(chunk)
