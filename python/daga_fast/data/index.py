"""What a model may draw on."""

from array import array
from collections.abc import Callable, Hashable
from dataclasses import replace
from threading import RLock
from typing import Any

import numpy as np

from .additions import Additions, Pending
from .dataset import Dataset
from .graph import POPULARITY, Graph, has_places
from .groups import Groups
from .lists import Lists

_VISIT_TABLES = ("user_items", "group_items")


class Index:
    """Every event of `data`, whatever its split, and those that `add` has taken in since.

    The methods that take groups cost what those groups' histories do. After an `add`, `data` and
    the views of whole tables cost a pass over all events. Nothing may read while `add` runs.

    Args:
        recency_slack: the share by which the span of time may grow before `faded_graph` is remade.
    """

    def __init__(self, data: Dataset, *, recency_slack: float = 0.0) -> None:
        self.user_ids, self.item_ids, self.group_ids = data.users, data.items, data.groups
        self.contexts, self.item_columns = data.contexts, data.item_columns
        self.protocol, self.dates = data.protocol, data.dates
        self.newest = data.time_span[1]  # of the visits; NaN if none has a time
        self._pending, self._recency_slack = Pending(data), recency_slack
        self._graph: Graph | None = None
        self.has_times = not np.isnan(self.newest)
        self._faded_until = self.newest
        self._rosters: dict[bytes, int] | None = None
        self._cache: dict[Callable, tuple[tuple, Any]] = {}
        self._catalog_cache: dict[Callable, Any] = {}
        self._building = RLock()

    @property
    def items(self) -> int:
        return len(self.item_ids)

    @property
    def sizes(self) -> tuple[int, int, int]:
        return len(self.user_ids), self.items, len(self.group_ids)

    @property
    def data(self) -> Dataset:
        with self._building:
            return self._pending.merged()

    @property
    def graph(self) -> Graph:
        with self._building:
            if self._graph is None:
                self._graph, self._faded_until = Graph(self.data), self.newest
            return self._graph

    def faded_graph(self) -> Graph:
        """The graph, with its counts named recent_ as of the newest visit."""
        with self._building:
            if self.newest > self._faded_until + self._recency_slack * self.graph.span:
                self._graph = None
            return self.graph

    def cached[T](self, build: Callable[..., T], *arguments: Hashable) -> T:
        """`build(self, *arguments)`, kept until the next `add` or a call with other arguments."""
        kept = self._cache.get(build)
        if kept is None or kept[0] != arguments:
            kept = self._cache[build] = arguments, build(self, *arguments)
        return kept[1]

    def cached_by_catalog[T](self, build: Callable[["Index"], T]) -> T:
        """`build(self)`, kept until an `add` brings items or their details."""
        if build not in self._catalog_cache:
            self._catalog_cache[build] = build(self)
        return self._catalog_cache[build]

    def add(self, additions: Additions) -> None:
        grown = additions.fields
        self.user_ids = grown.get("users", self.user_ids)
        self.item_ids = grown.get("items", self.item_ids)
        self.group_ids = grown.get("groups", self.group_ids)
        self.contexts = grown.get("contexts", self.contexts)
        self.item_columns = grown.get("item_columns", self.item_columns)
        self.dates = grown.get("dates", self.dates)
        visits = {
            name: additions.events[name] for name in _VISIT_TABLES if name in additions.events
        }
        for columns in visits.values():
            if "time" in columns:
                self.newest = float(np.fmax.reduce(columns["time"], initial=self.newest))
                self.has_times = True
        self._pending.append(additions)
        self._cache.clear()
        if additions.changes_catalog:
            self._catalog_cache.clear()
        if (graph := self._graph) is None:
            self._rosters = None
            return
        if grown:
            graph.grow(users=len(self.user_ids), items=self.items, groups=len(self.group_ids))
        if self._rewrites_the_past(graph, additions):
            self._graph = self._rosters = None
            return
        if additions.memberships:
            self._add_members(graph, additions.memberships)
        if additions.moved_items:
            graph.place_items(np.array(additions.moved_items), self.item_columns)
        if "user_items" in visits:
            graph.add_solo_visits(visits["user_items"])
        if "group_items" in visits:
            graph.add_group_visits(visits["group_items"])

    def _rewrites_the_past(self, graph: Graph, additions: Additions) -> bool:
        """Whether earlier visits now count otherwise: a group has gained a member, a visited item
        may have moved, or the first times have come."""
        if not (graph.has_timeline or np.isnan(self.newest)):
            return True
        if additions.memberships:
            groups = np.array([group for group, _ in additions.memberships])
            if len(graph.lists("members", groups).items):
                return True
        if additions.moved_items and graph.has_timeline and has_places(self.item_columns):
            return graph.any_visited(np.array(additions.moved_items))
        return False

    def _add_members(self, graph: Graph, memberships: list[tuple[int, int]]) -> None:
        groups, users = np.array(memberships).T
        graph.add_members(groups=groups, users=users)
        if self._rosters is not None:
            new = np.unique(groups)
            members = graph.lists("members", new)
            for row, group in enumerate(new.tolist()):
                self._rosters.setdefault(members[row].tobytes(), group)

    @property
    def histories(self) -> Lists:
        """Each user's items, with how often they had them."""
        return self.cached(_all_histories)

    @property
    def visits(self) -> Lists:
        """Each group's items, likewise."""
        return self.cached(_all_visits)

    @property
    def rated(self) -> Lists:
        """The items that each group has rated."""
        return self.cached(_all_rated)

    @property
    def popularity(self) -> np.ndarray:
        """[items, graph.POPULARITY], which an `add` changes in place."""
        return self.graph.by_item.of(np.asarray)

    @property
    def group_popularity(self) -> np.ndarray:
        """How many group visits each item has."""
        return self.popularity[:, POPULARITY.index("item_visits")]

    def groups(self, ids: np.ndarray) -> Groups:
        return Groups(self.graph.lists("members", ids).with_values(None), ids.astype(np.int64))

    def group_of(self, members: list[int]) -> int:
        """The first group with exactly these sorted members, or -1."""
        if self._rosters is None:
            self._rosters = dict(self.data.group_of_members)
        return self._rosters.get(array("q", members).tobytes(), -1)

    def own_visits(self, groups: Groups) -> Lists:
        """Each group's items, with how often it had them."""
        return self.graph.lists("visits", groups.ids)

    def member_histories(self, groups: Groups) -> Lists:
        """One list for each member of each group."""
        users = groups.members.items
        known = self.graph.lists("histories", users)
        if groups.newcomers is None:
            return known
        rows = np.where(users < 0, len(users) - 1 - users, np.arange(len(users)))
        return Lists.joined([known, groups.newcomers]).take(rows)

    def votes(self, groups: Groups) -> Lists:
        """For each group, how many members have each item."""
        had = self.member_histories(groups)
        owners = np.repeat(groups.members.owners(), had.sizes)
        return Lists.of_pairs(owners, had.items, (len(groups), self.items))

    def seen(self, groups: Groups) -> Lists:
        """The items that are not new to a group: its own, and any member's."""
        had = self.member_histories(groups)
        both = Lists(had.items, had.offsets[groups.members.offsets]).merged(self.own_visits(groups))
        return Lists.of_pairs(both.owners(), both.items, (len(groups), self.items))

    def as_of(self, time: float) -> "Index":
        """Without the visits after `time`."""
        data = self.data
        tables = {name: getattr(data, name) for name in _VISIT_TABLES}
        earlier = {name: t[~(t["time"] > time)] for name, t in tables.items() if "time" in t}
        index = Index(replace(data, **earlier))
        index.has_times = self.has_times
        return index


def _all_histories(index: Index) -> Lists:
    return index.graph.lists("histories", np.arange(len(index.user_ids)))


def _all_visits(index: Index) -> Lists:
    return index.graph.lists("visits", np.arange(len(index.group_ids)))


def _all_rated(index: Index) -> Lists:
    ratings, shape = index.data.group_ratings, (len(index.group_ids), index.items)
    return Lists.of_pairs(ratings["owner"].to_numpy(), ratings["item"].to_numpy(), shape)
