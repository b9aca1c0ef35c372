"""Models that only count."""

import numpy as np
import pandas as pd

from ..data import Groups, Index, Lists
from .interfaces import Explanation, Ranker
from .scores import LinearScores


def _tie_break(index: Index) -> np.ndarray:
    """Popularity as a rank below 1/2, which float32 keeps apart beside a count."""
    visits = index.group_popularity.astype(np.int64)
    levels = np.cumsum(np.bincount(visits) > 0)
    return ((levels - 1) / (2 * levels[-1])).astype(np.float32)[visits]


def _explained(name: str, lists: Lists, items: np.ndarray) -> Explanation:
    """From one group's list."""
    values = dict(zip(lists.items.tolist(), np.asarray(lists.values).tolist(), strict=True))
    return Explanation([{name: values.get(item, 0.0)} for item in items.tolist()])


def _latest(visits: Lists) -> Lists:
    """Each list's distinct items, sorted, with the latest of their values."""
    owners = visits.owners()
    order = np.lexsort((np.asarray(visits.values), visits.items, owners))
    ordered = Lists(visits.items[order], visits.offsets, np.asarray(visits.values)[order])
    return ordered.keep(np.diff(owners << 32 | ordered.items, append=-1) != 0)


def _ranks(lists: Lists) -> np.ndarray:
    """Of each value within its list, from above 0 to 1."""
    return pd.Series(lists.values).groupby(lists.owners()).rank(pct=True).to_numpy()


class Popular(Ranker):
    """The items with the most group visits, for every group alike."""

    def scores(self, index: Index, groups: Groups) -> LinearScores:
        return LinearScores.of_bias(len(groups), self.tensor(index.group_popularity.copy()))

    def explain(self, index: Index, groups: Groups, items: np.ndarray) -> Explanation:
        return Explanation([{"item_visits": n} for n in index.group_popularity[items].tolist()])


class Votes(Ranker):
    """How many members have the item; ties by popularity."""

    def scores(self, index: Index, groups: Groups) -> LinearScores:
        bias = self.tensor(index.cached(_tie_break))
        return LinearScores.of_bias(len(groups), bias, index.votes(groups))

    def explain(self, index: Index, groups: Groups, items: np.ndarray) -> Explanation:
        return _explained("members_with_item", index.votes(groups), items)


class Usual(Ranker):
    """The group's most visited items, then its most recent; after those, by popularity."""

    def scores(self, index: Index, groups: Groups) -> LinearScores:
        tie_break, visits = index.cached(_tie_break), index.own_visits(groups)
        if index.graph.has_timeline:
            last = _latest(index.graph.timed_visits(groups.ids, of_groups=True))
            entries = visits.find(last.owners(), last.items)
            np.asarray(visits.values)[entries] += _ranks(last) / 2 - tie_break[last.items]
        return LinearScores.of_bias(len(groups), self.tensor(tie_break), visits)

    def explain(self, index: Index, groups: Groups, items: np.ndarray) -> Explanation:
        return _explained("own_visits", index.own_visits(groups), items)


class Recent(Ranker):
    """The members' items, the last one that any of them had first; after those, by popularity.

    Without times, the members' items are all equally recent.
    """

    def scores(self, index: Index, groups: Groups) -> LinearScores:
        bias = self.tensor(index.cached(_tie_break))
        if not index.graph.has_timeline:
            had = index.votes(groups)
            return LinearScores.of_bias(
                len(groups), bias, had.with_values(np.ones(len(had.items), np.float32))
            )
        last = self._last_visits(index, groups)
        order = np.lexsort((np.asarray(last.values), last.owners()))
        places = np.empty(len(order), np.float32)
        places[order] = last.places() + 1
        return LinearScores.of_bias(len(groups), bias, last.with_values(places))

    def explain(self, index: Index, groups: Groups, items: np.ndarray) -> Explanation:
        if not index.graph.has_timeline:
            return _explained("members_with_item", index.votes(groups), items)
        last, now = self._last_visits(index, groups), index.newest
        if groups.times is not None:
            now = groups.times[0]
        hours = (now * index.protocol.seconds_per_unit - np.asarray(last.values)) / 3600
        ago = dict(zip(last.items.tolist(), hours.tolist(), strict=True))
        name = "hours_since_member_visit"
        return Explanation([{name: ago[item]} if item in ago else {} for item in items.tolist()])

    def _last_visits(self, index: Index, groups: Groups) -> Lists:
        visits = index.graph.timed_visits(groups.members.items, of_groups=False)
        return _latest(Lists(visits.items, visits.offsets[groups.members.offsets], visits.values))
