"""Many groups as a caller gives them: lists, a mapping or a table."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TypeAlias

import pandas as pd
import pyarrow as pa

from ..data import Dataset
from ..data.ids import split_ids
from ..data.io.table import TableSource, read_table
from ..errors import InputError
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
