"""A rating model's predictions for given rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..data import Index
from ..data.assemble import rating_fields
from ..data.ids import sample, split_ids
from ..data.io.table import TableSource, read_table
from ..data.rows import Rows, fields
from ..errors import InputError
from .query import Query
from .requests import Request, resolve


def predict(
    model: Any, index: Index, source: TableSource, columns: Mapping[str, str]
) -> pd.DataFrame:
    data, table = index.data, read_table(source, ("item",), columns, "the rows")
    named = [column for column in ("group", "members") if column in table]
    if not named:
        raise InputError(f"{table.name} needs a group or a members column")
    given = pd.DataFrame({column: table.text(column).to_numpy() for column in (*named, "item")})
    who = given.reindex(columns=["group", "members"], fill_value="")
    if "group" in table:
        who["group"] = data.groups.spelled_alike(table.text("group")).to_numpy()
    distinct: Any
    group, distinct = (
        pd.MultiIndex.from_frame(who).factorize() if len(who) else (np.zeros(0, int), [])
    )
    found = resolve(
        index, [Request(split_ids(members), name) for name, members in distinct], Query()
    )
    numbers = pd.DataFrame(rating_fields(table, data.criteria, data.contexts, False), given.index)
    rows = Rows(
        found.groups,
        group,
        data.items.codes(data.items.spelled_alike(table.ids("item"))).astype(np.int64),
        *fields(data, numbers),
    )

    notes: list[list[str]] = [[] for _ in range(len(rows))]
    remarks = {
        i: f"unknown members: {sample(names)}" for i, names in found.unknown.items()
    } | found.errors
    for row in np.flatnonzero(np.isin(group, list(remarks))):
        notes[row].append(remarks[group[row]])
    for name, codes in (("item", rows.item), *zip(data.contexts, rows.contexts.T, strict=True)):
        if name in table:
            given[name] = cells = table.text(name).to_numpy()
            for row in np.flatnonzero((codes < 0) & (cells != "")):
                notes[row].append(f"unknown {name} {cells[row]!r}")
    return given.assign(prediction=model.predict(index, rows), note=["; ".join(n) for n in notes])
