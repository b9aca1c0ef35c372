"""Models that only count."""

import numpy as np
import pandas as pd

from ..data import Groups, Index, Lists
from .interfaces import Explanation, Ranker
from .popularity import PopularityScores, tie_breaks, visits_as_they_are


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

    def scores(self, index: Index, groups: Groups) -> PopularityScores:
        none = Lists(
            np.zeros(0, np.int64), np.zeros(len(groups) + 1, np.int64), np.zeros(0, np.float32)
        )
        return PopularityScores(index, visits_as_they_are, none, self.device)

    def explain(self, index: Index, groups: Groups, items: np.ndarray) -> Explanation:
        return Explanation([{"item_visits": n} for n in index.group_popularity[items].tolist()])


class Votes(Ranker):
    """How many members have the item; ties by popularity."""

    def scores(self, index: Index, groups: Groups) -> PopularityScores:
        return PopularityScores(index, tie_breaks, index.votes(groups), self.device)

    def explain(self, index: Index, groups: Groups, items: np.ndarray) -> Explanation:
        return _explained("members_with_item", index.votes(groups), items)


class Usual(Ranker):
    """The group's most visited items, then its most recent; after those, by popularity."""

    def scores(self, index: Index, groups: Groups) -> PopularityScores:
        visits = index.own_visits(groups)
        if index.graph.has_timeline:
            last = _latest(index.graph.timed_visits(groups.ids, of_groups=True))
            entries = visits.find(last.owners(), last.items)
            replaced = index.cached(tie_breaks)[index.graph.group_visits(last.items)]
            np.asarray(visits.values)[entries] += _ranks(last) / 2 - replaced
        return PopularityScores(index, tie_breaks, visits, self.device)

    def explain(self, index: Index, groups: Groups, items: np.ndarray) -> Explanation:
        return _explained("own_visits", index.own_visits(groups), items)


class Recent(Ranker):
    """The members' items, the last one that any of them had first; after those, by popularity.

    Without times, the members' items are all equally recent.
    """

    def scores(self, index: Index, groups: Groups) -> PopularityScores:
        if not index.graph.has_timeline:
            had = index.votes(groups)
            alike = had.with_values(np.ones(len(had.items), np.float32))
            return PopularityScores(index, tie_breaks, alike, self.device)
        last = self._last_visits(index, groups)
        order = np.lexsort((np.asarray(last.values), last.owners()))
        places = np.empty(len(order), np.float32)
        places[order] = last.places() + 1
        return PopularityScores(index, tie_breaks, last.with_values(places), self.device)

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
