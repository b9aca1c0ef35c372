"""Keeps removed users, and their groups' old visits, out of the rows that are added to data."""

import warnings
from dataclasses import fields, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ..errors import UnknownIdWarning
from .dataset import Dataset
from .io import Texts
from .records import Records

Rosters = dict[tuple[int, float], list[set[int]]]  # by item and time
_reduced: WeakKeyDictionary[Dataset, Rosters] = WeakKeyDictionary()


def admitted(tables: dict[str, Records], data: Dataset) -> dict[str, Records]:
    """The rows that may be added, at a cost that follows their number. A warning counts the rest.

    `data` need not hold what was added since its last removal.
    """
    kept = without_removed(tables, data)
    if dropped := sum(len(tables[name]) - len(kept[name]) for name in tables):
        message = f"{dropped:,} rows of removed users, or of their groups, were left out"
        warnings.warn(message, UnknownIdWarning, stacklevel=5)
    return kept


def without_removed(tables: dict[str, Records], data: Dataset) -> dict[str, Records]:
    if not (data.removed or data.removed.reduced_groups):
        return tables
    memberships = []
    if (members := tables.get("members")) is not None:
        memberships = list(zip(*(members.ids[c].tolist() for c in ("group", "user")), strict=True))
    out = data.removed.left_out(
        users=(user for t in tables.values() if "user" in t.ids for user in t.ids["user"].values),
        memberships=memberships,
        known_groups=data.groups.lookup,
    )
    kept = {}
    for name, records in tables.items():
        gone = _repeats_reduced(records, memberships, data)
        for column, ids in (("user", out.users), ("group", out.groups)):
            if ids and column in records.ids:
                gone |= records.ids[column].map(ids.__contains__, bool)
        kept[name] = _rows(records, ~gone) if gone.any() else records
    return kept


def _repeats_reduced(
    records: Records, memberships: list[tuple[str, str]], data: Dataset
) -> np.ndarray:
    """An export that was cleaned of a removed user shows their group's visit as one of those who
    remain, under another id. It is known by its people, item and time."""
    repeats = np.zeros(len(records), bool)
    if records.time is None or records.rating is not None or not (visits := _reduced_visits(data)):
        return repeats
    listed: dict[str, set[int]] = {}
    for group, user in memberships:
        listed.setdefault(group, set()).add(data.users.lookup.get(user, -1))

    def people(row: int) -> set[int]:
        owners = records.ids.get("group") or records.ids["user"]
        name = owners.values[owners.codes[row]]
        if "user" in records.ids:
            return {data.users.lookup.get(name, -1)}
        group = data.groups.lookup.get(name, len(data.members))
        known = data.members[group].tolist() if group < len(data.members) else []
        return {*known, *listed.get(name, ())}

    items = data.items.codes(records.ids["item"]).tolist()
    for row, visit in enumerate(zip(items, records.time.tolist(), strict=True)):
        repeats[row] = visit in visits and people(row) in visits[visit]
    return repeats


def _reduced_visits(data: Dataset) -> Rosters:
    """Who remains of each visit of a group that lost a member."""
    if data not in _reduced:
        found: Rosters = {}
        if data.timed:
            visits = data.group_items[data.group_items["owner"].isin(data.removed.reduced_groups)]
            for group, item, time in visits[["owner", "item", "time"]].itertuples(index=False):
                found.setdefault((item, time), []).append(set(data.members[group].tolist()))
        _reduced[data] = found
    return _reduced[data]


def _rows(records: Records, wanted: np.ndarray) -> Records:
    def part(column: Any) -> Any:
        if isinstance(column, dict):
            return {name: part(cells) for name, cells in column.items()}
        if isinstance(column, Texts):  # anew, so that its values hold no id of another row
            return Texts.of(column.array()[wanted])
        return column[wanted] if isinstance(column, np.ndarray) else column

    return replace(records, **{f.name: part(getattr(records, f.name)) for f in fields(records)})
