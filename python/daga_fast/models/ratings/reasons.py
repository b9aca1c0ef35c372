"""Why a rating model expects a group to like an item, in terms of the ratings behind it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...data import Groups, Index, Lists
from .. import wording

_UNRATED = "Nobody has rated this."


class Ground(NamedTuple):
    """One kind of evidence, for each item that is explained."""

    lifts: np.ndarray  # about how much it raises the rating
    sentence: Callable[[int], str | None]  # for the item at this place, if there is a true one


def strongest(grounds: list[Ground], place: int) -> str:
    """The first ground speaks if no other raises the rating."""
    first, *others = grounds
    raising = [first, *(ground for ground in others if ground.lifts[place] > 0)]
    raising.sort(key=lambda ground: -ground.lifts[place])
    return next(filter(None, (ground.sentence(place) for ground in raising)), _UNRATED)


def _all_ratings(index: Index) -> pd.DataFrame:
    tables = index.data.group_ratings, index.data.user_ratings
    return pd.concat([table for table in tables if len(table)] or tables[:1])


def _by_item(index: Index) -> pd.DataFrame:
    ratings = index.cached(_all_ratings).groupby("item")["rating"]
    return ratings.agg(["mean", "size"]).reindex(range(index.items), fill_value=0)


def quality(index: Index, items: np.ndarray, mean: float) -> Ground:
    means, counts = index.cached(_by_item).to_numpy()[items].T

    def sentence(place: int) -> str | None:
        among = wording.counted(counts[place], "rating")
        return (
            f"This is rated {means[place]:.3g} on average, in {among}." if counts[place] else None
        )

    return Ground((means - mean) * counts / (counts + 5), sentence)


def context(index: Index, items: np.ndarray, which: int, value: int, lifts: np.ndarray) -> Ground:
    name, values = list(index.contexts.items())[which]

    def sentence(place: int) -> str | None:
        ratings = index.cached(_all_ratings)
        ratings = ratings[ratings["item"] == items[place]]
        then = ratings["rating"][ratings[f"context{which}"] == value].mean()
        if not then > (overall := ratings["rating"].mean()):
            return None
        return (
            f"This is rated {then:.3g} on average when {name} is {values[value]}, "
            f"and {overall:.3g} overall."
        )

    return Ground(lifts, sentence)


def own_ratings(
    index: Index, group: Groups, items: np.ndarray, rated: Lists, mean: float
) -> Ground:
    """`rated` holds each member's ratings."""
    users, ratings = group.members.items[rated.owners()], np.asarray(rated.values)
    above = np.bincount(rated.items, np.nan_to_num(ratings - mean), index.items)

    def sentence(place: int) -> str:
        entries = np.flatnonzero(rated.items == items[place])
        best = entries[np.nanargmax(ratings[entries])]
        return wording.rated(index, users[best], ratings[best])

    return Ground(above[items] / max(len(rated), 1), sentence)


def taste(
    index: Index, group: Groups, items: np.ndarray, rated: Lists, mean: float, places: np.ndarray
) -> Ground:
    """The members' well-rated items that lie near each item, among the trained `places`."""
    placed = np.vstack([places, np.zeros((index.items - len(places), places.shape[1]))])
    users, ratings = group.members.items[rated.owners()], np.asarray(rated.values)
    surprise = np.nan_to_num(ratings - mean, nan=1.0)
    nearness = placed[rated.items] @ placed[items].T * (rated.items[:, None] != items)
    pulls = surprise[:, None] * nearness / max(len(rated), 1)

    def sentence(place: int) -> str | None:
        liked = np.where(surprise > 0, pulls[:, place], 0)
        if liked[best := liked.argmax()] <= 0:
            return None
        return wording.close_to(index, rated.items[best], users[best], ratings[best])

    return Ground(pulls.sum(0), sentence)
