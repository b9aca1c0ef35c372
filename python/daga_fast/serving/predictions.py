"""A rating model's predictions for given rows."""

import difflib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..data import Index
from ..data.assemble import rating_fields
from ..data.contexts import given
from ..data.ids import sample
from ..data.io import Table, TableSource, key, read_table
from ..data.records import Records, context_columns, criterion_columns
from ..data.rows import Rows, fields
from ..errors import InputError
from .query import Query
from .requests import Request, resolve
from .rosters import member_lists


def predict(
    model: Any,
    index: Index,
    source: TableSource,
    columns: Mapping[str, str],
    encoding: str | None = None,
) -> pd.DataFrame:
    """A DataFrame's rows keep their index."""
    data, table = index.data, read_table(source, ("item",), columns, "the rows", encoding)
    shown: dict[str, Any] = {}
    names: list[str] = [""] * len(table)
    rosters: list[list[str]] = [[]] * len(table)
    if "group" in table:
        shown["group"] = names = table.ids("group", optional=True).tolist()
    if "members" in table:
        rosters = member_lists(table, index.user_ids.lookup)
        shown["members"] = [",".join(map(_quoted, roster)) for roster in rosters]
    elif "user" in table and "group" not in table:
        shown["user"] = table.ids("user").tolist()
        rosters = [[user] for user in shown["user"]]
    if not shown:
        raise InputError(f"{table.name} needs a group, a members or a user column")
    places: dict[tuple[str, tuple[str, ...]], int] = {}
    asked = zip(names, map(tuple, rosters), strict=True)
    group = np.array([places.setdefault(who, len(places)) for who in asked], np.int64)
    found = resolve(index, [Request(members, name) for name, members in places], Query())

    records = Records(table.name, {"item": table.ids("item")})
    records.criteria = criterion_columns(table, data.criteria)
    records.contexts = context_columns(table, list(data.contexts))
    _check_spelling(table, [*data.criteria, *data.contexts])
    numbers = pd.DataFrame(rating_fields(records, data.criteria, data.contexts), range(len(table)))
    items = index.item_ids.codes(records.ids["item"]).astype(np.int64)
    rows = Rows(found.groups, group, items, *fields(data, numbers))

    notes: list[list[str]] = [[] for _ in range(len(rows))]
    remarks = {i: f"unknown members: {sample(ids)}" for i, ids in found.unknown.items()}
    remarks |= found.errors
    for row in np.flatnonzero(np.isin(group, list(remarks))):
        notes[row].append(remarks[int(group[row])])
    codes = {"item": items, **dict(zip(data.contexts, rows.contexts.T, strict=True))}
    for name, cells in (records.ids | records.contexts).items():
        shown[name] = cells.tolist()
        named = cells.map(bool if name == "item" else lambda cell: bool(given(cell)), bool)
        for row in np.flatnonzero((codes[name] < 0) & named):
            notes[row].append(f"unknown {name} {shown[name][row]!r}")
    result = pd.DataFrame(shown, dtype=str).assign(
        prediction=model.predict(index, rows), note=["; ".join(note) for note in notes]
    )
    if isinstance(source, pd.DataFrame):
        result.index = source.index if table.rows is None else source.index[table.rows]
    if unused := table.unused():
        result.attrs["unused_columns"] = unused
    return result


def _check_spelling(table: Table, names: list[str]) -> None:
    """An absent criterion or context counts as not given, so a slip in its name must not pass."""
    absent = [key(name) for name in names if key(name) not in map(key, table.header)]
    for column in table.unused():
        if close := difflib.get_close_matches(key(column), absent, n=1, cutoff=0.8):
            raise InputError(f"{table.name} has a column {column!r}; did you mean {close[0]!r}?")


def _quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""')) if "," in name or '"' in name else name
