"""A data set in memory: id maps, and tables of their numbers."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from .ids import Ids
from .lists import Lists
from .protocol import ADDED, TEST, TRAIN, VALIDATION, Protocol
from .tombstones import Removed

EVENT_TABLES = ("user_items", "group_items", "user_ratings", "group_ratings")


@dataclass(frozen=True, eq=False)
class Dataset:
    """Every table of events has `owner` (a user or a group), `item` and `split`.

    Interactions may have `time` and `booking`, and group visits a `recorder`: the one member whose
    history held the visit, or -1.
    Ratings have `rating`, `criterion0`... (NaN where
    empty) and `context0`... (-1 where empty).

    Any table may have `doubtful`: the row may only repeat another event, so no model learns from
    it or is judged with it.
    """

    users: Ids
    items: Ids
    groups: Ids
    members: Lists
    user_items: pd.DataFrame
    group_items: pd.DataFrame
    user_ratings: pd.DataFrame
    group_ratings: pd.DataFrame
    criteria: list[str] = field(default_factory=list)
    contexts: dict[str, list[str]] = field(default_factory=dict)  # each one's values
    eligible: dict[str, dict[str, list[int]]] = field(default_factory=dict)  # by context and value
    item_columns: dict[str, list[str]] = field(default_factory=dict)  # one cell for each item
    dates: bool = False  # whether times are dates, not plain numbers
    protocol: Protocol = field(default_factory=Protocol)
    notes: list[str] = field(default_factory=list)
    exports: list[str] = field(default_factory=list)  # digests of added tables that have no keys
    removed: Removed = field(default_factory=Removed)

    @property
    def timed(self) -> bool:
        return "time" in self.group_items

    @classmethod
    def blank(cls, *, items: int) -> Self:
        """So many items with no ids, and nothing else."""
        tables: dict[str, Any] = dict.fromkeys(EVENT_TABLES, events())
        return cls(Ids(), Ids([""] * items), Ids(), Lists.of([]), **tables)

    @property
    def time_span(self) -> tuple[float, float]:
        """The times of the first and the last visit; NaN if none has one."""
        tables = (self.user_items, self.group_items)
        times = [table["time"].to_numpy() for table in tables if "time" in table]
        first = np.fmin.reduce([np.fmin.reduce(t, initial=np.nan) for t in times], initial=np.nan)
        last = np.fmax.reduce([np.fmax.reduce(t, initial=np.nan) for t in times], initial=np.nan)
        return float(first), float(last)

    @cached_property
    def group_of_members(self) -> dict[bytes, int]:
        """The first group with each set of members, by the bytes of their sorted numbers."""
        groups, reduced = reversed(range(len(self.members))), self.removed.reduced_groups
        return {self.members[g].tobytes(): g for g in groups if g not in reduced}

    def with_protocol(self, **changes: Any) -> Self:
        return replace(self, protocol=replace(self.protocol, **changes))

    def up_to(self, split: int) -> Self:
        """Without the events of later splits, and without doubtful rows."""
        tables = {name: _trusted(getattr(self, name)) for name in EVENT_TABLES}
        return replace(self, **{name: _rows(t, t["split"] <= split) for name, t in tables.items()})

    @property
    def has_doubtful_rows(self) -> bool:
        tables = (getattr(self, name) for name in EVENT_TABLES)
        return any("doubtful" in table and table["doubtful"].any() for table in tables)

    def with_doubtful_rows(self) -> Self:
        """As if no row were doubtful."""
        tables = {name: getattr(self, name) for name in EVENT_TABLES}
        cleared = {name: t.drop(columns="doubtful", errors="ignore") for name, t in tables.items()}
        return replace(self, **cleared)

    def known_before(self, split: int) -> Self:
        """What a model may draw on when it is judged on `split`."""
        return self.up_to(
            VALIDATION if self.protocol.carved_validation and split == TEST else TRAIN
        )

    def servable(self) -> Self:
        """What a model may draw on when it recommends. A member's doubtful rating is among it, as
        nothing else says that they have had the item."""
        if self.protocol.published:
            return self.known_before(TEST)
        return replace(self.up_to(ADDED), user_ratings=self.user_ratings)


def _trusted(table: pd.DataFrame) -> pd.DataFrame:
    return _rows(table, ~table["doubtful"]) if "doubtful" in table else table


def _rows(table: pd.DataFrame, wanted: pd.Series) -> pd.DataFrame:
    return table if wanted.all() else table[wanted]


def events(owners: object = (), items: object = (), split: object = TRAIN) -> pd.DataFrame:
    frame = pd.DataFrame(
        {"owner": np.asarray(owners, np.int32), "item": np.asarray(items, np.int32)}
    )
    frame["split"] = np.broadcast_to(np.asarray(split, np.int8), len(frame))
    return frame
