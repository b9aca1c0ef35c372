"""Many groups as a caller gives them: lists, a mapping or a table."""

import itertools
import warnings
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

import pandas as pd

from ..data.ids import id_key, id_list, sample, text
from ..data.io import Table, TableSource, is_table, read_table
from ..data.io.table import distinct
from ..data.io.values import is_list, plain
from ..data.records import people
from ..errors import InputError
from .requests import Request

type Requests = TableSource | Mapping[object, Iterable[object]] | Iterable[Iterable[object]]


def read_requests(
    source: Requests,
    columns: Mapping[str, str],
    *,
    users: Container[str] = (),
    encoding: str | None = None,
) -> Iterator[tuple[str, Request]]:
    """Each request with its name.

    A table has `group` and either `user` (a row for each member), `members` (a list in one cell)
    or neither (known groups). A mapping or a Series holds members by name; a list is named by
    position, unless it is a table's rows. The known `users` tell an id from a list of ids.
    """
    source = plain(source)
    if isinstance(source, Mapping | pd.Series):
        return ((text(name), _request(members, users)) for name, members in source.items())
    if not is_table(source):
        if not is_list(source):
            raise InputError(f"groups are lists of members, a dict or a table, not {source!r}")
        entries = map(plain, source)
        first = list(itertools.islice(entries, 1))
        entries = itertools.chain(first, entries)  # type: ignore[assignment]
        if not (first and isinstance(first[0], Mapping)):
            return ((str(place), _request(members, users)) for place, members in enumerate(entries))
        source = list(entries)
    return _of_table(read_table(source, ("group",), columns, "the groups", encoding), users)


def _request(members: Any, users: Container[str]) -> Request:
    if type(members) in (list, tuple):
        return Request(members)
    if isinstance(members, str) and (
        members.strip() not in users and any(text(name) in users for name in people(members, users))
    ):
        return Request(people(members, users))
    return Request(list(filter(None, id_list(members))))  # a padded row has gaps


def member_lists(table: Table, users: Container[str]) -> list[list[str]]:
    """Each row's cell in the column `members`."""
    values, rows = distinct(table["members"])
    lists = [list(filter(None, id_list(people(cell, users)))) for cell in values]
    return lists if rows is None else [lists[row] for row in rows.tolist()]


def _of_table(table: Table, known: Container[str]) -> Iterator[tuple[str, Request]]:
    if "user" in table and "members" in table:
        raise InputError(f"{table.name} has both a user and a members column; keep one")
    if "user" in table:
        table = table.exploded("user")
        groups, users = table.ids("group"), table.ids("user", optional=True)
        spelled = {id_key(name): name for name in reversed(groups.values)}
        rosters: dict[str, list[str]] = {}
        names = groups.respelled(lambda name: spelled[id_key(name)]).tolist()
        for name, user in zip(names, users.tolist(), strict=True):
            rosters.setdefault(name, []).extend([user] if user else [])
        _warn_unused(table)
        return ((name, Request(members, name)) for name, members in rosters.items())
    names = table.ids("group", optional=True).tolist()
    if "members" in table:
        lists = member_lists(table, known)
        _warn_unused(table)
        return ((name, Request(members, name)) for name, members in zip(names, lists, strict=True))
    if others := table.unused():
        raise InputError(
            f"{table.name} has more columns than group ({sample(others)}), but none named user or "
            "members"
        )
    return ((name, Request(group=name)) for name in names)


def _warn_unused(table: Table) -> None:
    if unused := table.unused():
        warnings.warn(
            f"{table.name}: no use was made of the columns {sample(unused, 12)}", stacklevel=5
        )
