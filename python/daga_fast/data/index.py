"""Sparse views of what is known, and the groups that a model is asked about."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from .dataset import Dataset
from .lists import Lists

T = TypeVar("T")
RECENT_SHARE = 0.1  # of the time that the data spans: a visit this old weighs 1/e


class Index:
    """Every event of `data`, whatever its split.

    The values of `visits` and `histories` are complex: the real part counts events and the
    imaginary part weighs them by recency, so one sparse operation serves both.
    """

    def __init__(self, data: Dataset) -> None:
        self.data = data
        self.user_ids, self.item_ids, self.group_ids = data.users, data.items, data.groups
        self.contexts, self.item_columns = data.contexts, data.item_columns
        self.protocol = data.protocol
        self.items = len(data.items)
        self._cache: dict[Callable, Any] = {}

    def cached(self, build: Callable[["Index"], T]) -> T:
        """`build(self)`, computed once. Models keep what they derive from an index here."""
        if build not in self._cache:
            self._cache[build] = build(self)
        return self._cache[build]

    @cached_property
    def _clock(self) -> tuple[float, float]:
        tables = [
            t for t in (self.data.group_items, self.data.user_items) if "time" in t and len(t)
        ]
        first = min((t["time"].min() for t in tables), default=0)
        last = max((t["time"].max() for t in tables), default=0)
        return last, (last - first) * RECENT_SHARE or 1

    def _matrix(self, events: pd.DataFrame, owners: int) -> csr_array:
        values = np.ones(len(events), np.complex64)
        if "time" in events:
            now, scale = self._clock
            values.imag = np.exp((events["time"].to_numpy() - now) / scale)
        pairs = events["owner"].to_numpy(), events["item"].to_numpy()
        return csr_array((values, pairs), (owners, self.items))

    @cached_property
    def visits(self) -> Lists:
        """Each group's items."""
        return Lists.of_matrix(self._matrix(self.data.group_items, len(self.data.groups)))

    @cached_property
    def memberships(self) -> csr_array:
        """[users, groups], for the groups that have visits."""
        members = self.data.members
        active = members.keep(np.repeat(self.visits.sizes > 0, members.sizes))
        return active.matrix(len(self.data.users)).T.tocsr()

    @cached_property
    def company(self) -> Lists:
        """The items that each user has had in a group."""
        return Lists.of_matrix(self.memberships @ self.visits.matrix(self.items))

    @cached_property
    def histories(self) -> Lists:
        """Each user's items."""
        matrix = self._matrix(self.data.user_items, len(self.data.users))
        if "recorder" in (visits := self.data.group_items):
            recorded = visits[visits["recorder"] >= 0]
            matrix = matrix + self._matrix(
                recorded.assign(owner=recorded["recorder"]), matrix.shape[0]
            )
        elif self.data.protocol.joined_histories:
            matrix = matrix + self.company.matrix(self.items)
        return Lists.of_matrix(matrix)

    @cached_property
    def group_popularity(self) -> np.ndarray:
        """How many group visits each item has."""
        return np.bincount(self.data.group_items["item"], minlength=self.items)

    @cached_property
    def rated(self) -> Lists:
        """The items that each group has rated."""
        ratings, shape = self.data.group_ratings, (len(self.data.groups), self.items)
        return Lists.of_pairs(ratings["owner"].to_numpy(), ratings["item"].to_numpy(), shape)

    def groups(self, ids: np.ndarray) -> "Groups":
        return Groups(self.data.members.take(ids), ids.astype(np.int64))

    def group_of(self, members: list[int]) -> int:
        """The first group with exactly these sorted members, or -1."""
        return self.data.group_of_members.get(np.array(members, np.int64).tobytes(), -1)

    def member_histories(self, groups: "Groups") -> Lists:
        """One list for each member of each group."""
        users = groups.members.items
        known = self.histories.take(users.clip(min=-1))
        if groups.newcomers is None:
            return known
        rows = np.where(users < 0, len(users) - 1 - users, np.arange(len(users)))
        return Lists.joined([known, groups.newcomers]).take(rows)

    def votes(self, groups: "Groups") -> Lists:
        """For each group, how many members have each item."""
        had = self.member_histories(groups)
        owners = np.repeat(groups.members.owners(), had.sizes)
        return Lists.of_pairs(owners, had.items, (len(groups), self.items))

    def seen(self, groups: "Groups") -> Lists:
        """The items that are not new to a group: its own, and any member's."""
        own = self.visits.take(groups.ids).with_values(None)
        return Lists.of_matrix(self.votes(groups).matrix(self.items) + own.matrix(self.items))


@dataclass(frozen=True)
class Groups:
    members: Lists  # users' numbers; -1 - n stands for the n-th newcomer
    ids: np.ndarray  # each group's number, or -1 for one never seen
    newcomers: Lists | None = None  # their histories
    newcomer_ratings: np.ndarray | None = None  # for each entry of those, NaN for none
    context: dict[int, int] = field(default_factory=dict)  # value by context, for ratings

    def __len__(self) -> int:
        return len(self.ids)

    def thinned(self, limit: int) -> Self:
        members = self.members.thinned(limit)
        return self if members is self.members else replace(self, members=members)

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, members=self.members.take(rows), ids=self.ids[rows])
