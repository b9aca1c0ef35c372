"""Who went where, in a native store that takes in a visit at the cost of that visit."""

from collections.abc import Iterable, Mapping
from typing import Literal

import numpy as np
import pandas as pd

from ..ops import counts
from .additions import Columns, columns_of, rows_of
from .dataset import Dataset
from .groups import Groups
from .item_tables import ItemTables
from .lists import Lists

MAX_MEMBERS = 1024  # of a group that are counted, evenly spaced
RECENT_SHARE = 0.1  # of the time that the data spans: a visit this old weighs 1/e
POPULARITY = ("item_users", "item_groups", "item_visits", "item_recent_visits")


class Graph:
    """Without `timeline` it keeps no visit's time, and visits can be taken back."""

    def __init__(self, data: Dataset, *, timeline: bool = True) -> None:
        first, self._anchor = data.time_span
        self.span = self._anchor - first  # over which the counts named recent_ fade
        self.has_timeline = timeline and not np.isnan(first)
        self._protocol, self._contexts = data.protocol, len(data.contexts)
        self._has_recorders = "recorder" in data.group_items
        self._native = counts.Graph(timed=self.has_timeline)
        self.by_item = ItemTables(self._native.popularity)
        self.grow(users=len(data.users), items=len(data.items), groups=len(data.groups))
        self.add_members(groups=data.members.owners(), users=data.members.items)
        self.place_items(np.arange(len(data.items)), data.item_columns)
        self.add_solo_visits(columns_of(data.user_items))
        self.add_group_visits(columns_of(data.group_items))

    def grow(self, *, users: int, items: int, groups: int) -> None:
        self._native.grow(users=users, items=items, groups=groups)
        self.by_item.grow(items)

    def add_members(self, *, groups: np.ndarray, users: np.ndarray) -> None:
        """Of groups that have no visits yet."""
        self._native.add_members(groups=groups, users=users)

    def place_items(self, items: np.ndarray, item_columns: Mapping[str, list[str]]) -> None:
        """Of items that have no visits yet."""
        if self.has_timeline and has_places(item_columns):
            self._native.place_items(items=items, degrees=degrees_of(items.tolist(), item_columns))

    def add_solo_visits(self, visits: Columns) -> None:
        self._add(counts.Party.USER, visits, count=1)

    def add_group_visits(self, visits: Columns, *, count: Literal[1, -1] = 1) -> None:
        """A count of -1 takes them back."""
        joins = self._protocol.joined_histories and not self._has_recorders
        self._add(counts.Party.GROUP_AND_HISTORIES if joins else counts.Party.GROUP, visits, count)
        if "recorder" in visits:
            recorded = rows_of({**visits, "owner": visits["recorder"]}, visits["recorder"] >= 0)
            self._add(counts.Party.HISTORY_ALONE, recorded, count)

    def _add(self, party: object, visits: Columns, count: int) -> None:
        recent = seconds = None
        if (times := visits.get("time")) is not None:
            ahead = (times - self._anchor) / (self.span * RECENT_SHARE or 1)
            recent = np.where(np.isnan(ahead), 0, np.exp(np.minimum(ahead, 10)))
            seconds = times * self._protocol.seconds_per_unit if self.has_timeline else None
        self._native.add_visits(
            party=party,
            owners=visits["owner"],
            items=visits["item"],
            count=count,
            recent=recent,
            seconds=seconds,
            contexts=self._values(contexts_of(visits, self._contexts)),
        )
        self.by_item.redo(visits["item"])

    def _values(self, contexts: np.ndarray | None) -> np.ndarray | None:
        """One numbering over all contexts, which a new value does not disturb."""
        if contexts is None:
            return None
        return np.where(contexts < 0, -1, contexts * self._contexts + np.arange(self._contexts))

    def lists(self, name: Literal["members", "visits", "histories"], rows: np.ndarray) -> Lists:
        """Sorted ids with their counts. A negative row is empty."""
        return Lists(*self._native.lists(name, rows))

    def timed_visits(self, rows: np.ndarray, *, of_groups: bool) -> Lists:
        """The items of some users or groups in order of time, with the seconds as values."""
        return Lists(*self._native.events(of_groups=of_groups, rows=rows))

    def any_visited(self, items: np.ndarray) -> bool:
        return bool(owners_of(self.popularity(items)).any())

    def kilometres_from(self, latitude: float, longitude: float, items: np.ndarray) -> np.ndarray:
        """NaN where an item has no place."""
        return self._native.kilometres_from(latitude=latitude, longitude=longitude, items=items)

    def popularity(self, items: np.ndarray | None = None) -> np.ndarray:
        """[items, POPULARITY]; by default of every item."""
        return self._native.popularity(items=items)

    def group_visits(self, items: np.ndarray | None = None) -> np.ndarray:
        return self.popularity(items)[:, POPULARITY.index("item_visits")].astype(np.int64)

    def items_by_visits(self) -> np.ndarray:
        """How many items have each number of group visits, from 0."""
        return self._native.items_by_visits()

    def count(
        self, groups: Groups, search: counts.Search, *, situated: bool = False, raw: bool = False
    ) -> counts.Counted:
        requests = self._requests(groups)
        return counts.count(self._native, requests, search, situated=situated, raw=raw)

    def lift(self, groups: Groups, search: counts.Search, network: counts.Network) -> Lists:
        """Each group's candidates, with the network's outputs as values."""
        return Lists(*counts.lift(self._native, self._requests(groups), search, network))

    def _requests(self, groups: Groups) -> counts.Requests:
        members, protocol = groups.members.thinned(MAX_MEMBERS), self._protocol
        requests = counts.Requests(
            members=members.items,
            offsets=members.offsets,
            groups=groups.ids,
            seconds=None if groups.times is None else groups.times * protocol.seconds_per_unit,
            calendar=protocol.calendar,
            near=None if groups.near is None else np.tile(groups.near, (len(groups), 1)),
            contexts=self._values(groups.contexts),
        )
        if (newcomers := groups.newcomers) is not None:
            requests.newcomer_items, requests.newcomer_offsets = newcomers.items, newcomers.offsets
            requests.newcomer_counts = np.asarray(newcomers.values)
        return requests


def owners_of(popularity: np.ndarray) -> np.ndarray:
    """How many users and groups have had each item."""
    return popularity[:, 0] + popularity[:, 1]


def contexts_of(events: Mapping[str, np.ndarray], contexts: int) -> np.ndarray | None:
    """[events, contexts], if the table has any."""
    if "context0" not in events:
        return None
    return np.stack([events[f"context{i}"] for i in range(contexts)], 1).astype(np.int64)


def has_places(item_columns: Mapping[str, list[str]]) -> bool:
    return "latitude" in item_columns and "longitude" in item_columns


def degrees_of(items: Iterable[int], item_columns: Mapping[str, list[str]]) -> np.ndarray:
    """[items, 2]: latitude and longitude, NaN for none."""
    cells = [item_columns[name][item] for item in items for name in ("latitude", "longitude")]
    degrees = pd.to_numeric(np.array(cells, object), errors="coerce").astype(float).reshape(-1, 2)
    return np.where(np.isfinite(degrees), degrees, np.nan)
