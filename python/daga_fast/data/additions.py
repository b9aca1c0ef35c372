"""Rows that are taken in after a data set was made, kept apart until a whole table is needed."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from .dataset import Dataset
from .lists import Lists

Columns = dict[str, np.ndarray]  # a table of events, without the cost of a DataFrame

# What a row holds in a column that it came without, by the column's name less its number.
_ABSENT = {
    "time": np.nan,
    "booking": 0,
    "rating": np.nan,
    "recorder": -1,
    "doubtful": False,
    "context": -1,
    "criterion": np.nan,
}
_LOOSE = 64  # additions that are packed into one, as each costs far more memory than its rows


@dataclass
class Additions:
    events: dict[str, Columns] = field(default_factory=dict)  # by table
    memberships: list[tuple[int, int]] = field(default_factory=list)  # new (group, user) pairs
    moved_items: list[int] = field(default_factory=list)  # whose coordinates changed
    changes_catalog: bool = False  # whether there are new items, or details of items
    # Fields of `Dataset` that have grown with the rows, such as the ids.
    fields: dict[str, Any] = field(default_factory=dict)


def columns_of(table: pd.DataFrame) -> Columns:
    return {name: table[name].to_numpy() for name in table.columns}


def rows_of(columns: Mapping[str, np.ndarray], rows: np.ndarray | slice) -> Columns:
    return {name: values[rows] for name, values in columns.items()}


class Pending:
    """A data set, and the rows that are not merged into it yet."""

    def __init__(self, data: Dataset) -> None:
        self._data = data
        self._packed: list[Additions] = []
        self._loose: list[Additions] = []

    def append(self, additions: Additions) -> None:
        self._loose.append(additions)
        if len(self._loose) == _LOOSE:
            self._packed.append(_joined(self._loose))
            self._loose = []

    def merged(self) -> Dataset:
        if waiting := [*self._packed, *self._loose]:
            self._data, self._packed, self._loose = _merged(self._data, _joined(waiting)), [], []
        return self._data


def _joined(parts: list[Additions]) -> Additions:
    tables = {name for part in parts for name in part.events}
    return Additions(
        events={n: stacked([p.events[n] for p in parts if n in p.events]) for n in tables},
        memberships=[pair for part in parts for pair in part.memberships],
        fields={name: value for part in parts for name, value in part.fields.items()},
    )


def _merged(data: Dataset, additions: Additions) -> Dataset:
    data = replace(data, **additions.fields)
    groups, users = np.array(additions.memberships, np.int64).reshape(-1, 2).T
    members = Lists.of_pairs(
        np.append(data.members.owners(), groups),
        np.append(data.members.items, users),
        (len(data.groups), len(data.users)),
    )
    tables: dict[str, Any] = {
        name: pd.DataFrame(stacked([columns_of(getattr(data, name)), rows]))
        for name, rows in additions.events.items()
    }
    return replace(data, members=members.with_values(None), **tables)


def stacked(parts: list[Columns]) -> Columns:
    """Not by way of pandas, whose NaN for an absent column would round a booking's hash."""
    kinds = {name: values.dtype for part in parts for name, values in part.items()}

    def column(part: Columns, name: str) -> np.ndarray:
        if name in part:
            return part[name]
        return np.full(len(part["item"]), _ABSENT[name.rstrip("0123456789")], kinds[name])

    return {name: np.concatenate([column(part, name) for part in parts]) for name in kinds}
