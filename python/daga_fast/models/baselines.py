"""Models that only count."""

import numpy as np
import pandas as pd

from ..data import Groups, Index, Lists
from .interfaces import Explanation, Ranker
from .scores import LinearScores


def _popularity(index: Index) -> np.ndarray:
    return index.group_popularity.astype(np.float32)


def _tie_break(index: Index) -> np.ndarray:
    """Popularity as a rank below 1/2, which float32 keeps apart beside a count."""
    levels, rank = np.unique(_popularity(index), return_inverse=True)
    return (rank / (2 * len(levels))).astype(np.float32)


class Popular(Ranker):
    """The items with the most group visits, for every group alike."""

    def scores(self, index: Index, groups: Groups) -> LinearScores:
        return LinearScores.of_bias(len(groups), self.tensor(_popularity(index)))

    def explain(self, index: Index, groups: Groups, items: np.ndarray) -> Explanation:
        return Explanation([{"item_visits": float(visits)} for visits in _popularity(index)[items]])


class Votes(Ranker):
    """How many members have the item; ties by popularity."""

    def scores(self, index: Index, groups: Groups) -> LinearScores:
        bias = self.tensor(index.cached(_tie_break))
        return LinearScores.of_bias(len(groups), bias, index.votes(groups))

    def explain(self, index: Index, groups: Groups, items: np.ndarray) -> Explanation:
        votes = index.votes(groups).matrix(index.items)[[0]].toarray()[0]
        return Explanation([{"members_with_item": float(count)} for count in votes[items]])


def _habits(index: Index) -> Lists:
    """Each group's visit counts. With times, the later last visit replaces the tie-break."""
    visits, events = index.visits, index.data.group_items
    counts = np.real(visits.values).copy()  # type: ignore[arg-type]
    if "time" in events:
        last: pd.Series = events.groupby(["owner", "item"])["time"].max()
        counts += last.groupby("owner").rank(pct=True).to_numpy() / 2
        counts -= index.cached(_tie_break)[visits.items]
    return visits.with_values(counts)


class Usual(Ranker):
    """The group's most visited items, then its most recent; after those, by popularity."""

    def scores(self, index: Index, groups: Groups) -> LinearScores:
        bias = self.tensor(index.cached(_tie_break))
        return LinearScores.of_bias(len(groups), bias, index.cached(_habits).take(groups.ids))

    def explain(self, index: Index, groups: Groups, items: np.ndarray) -> Explanation:
        visits = index.visits.take(groups.ids).matrix(index.items).toarray()[0].real
        return Explanation([{"own_visits": float(count)} for count in visits[items]])
