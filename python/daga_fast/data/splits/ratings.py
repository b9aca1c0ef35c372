"""The rows of `user_ratings` that may give a group's rating of the same item away.

They stay in the data and serve `recommend`, but no model is judged with them or learns from them.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from ..dataset import Dataset
from ..protocol import TEST, TRAIN
from .matching import Matches, match

# Among ratings that members made themselves, those equal to the group's are taken to be at most
# this many times those one step away.
_AGREEMENT = 1.5
_COVERED = 0.5  # the share of training ratings that may have a member's rating beside them
_FEW = 10


def without_copied_ratings(data: Dataset, copies: str, rng: np.random.Generator) -> Dataset:
    """Ratings made with or after a held-out one are held out too, and so are copies of training
    ratings. Those that only may be so are marked `doubtful`."""
    own, ratings = data.user_ratings, data.up_to(TEST).group_ratings
    if own.empty or ratings.empty:
        return data
    matches = match(data, own, ratings)
    rows, attended = matches.rows, matches.attended
    if rows.empty:
        return data
    held = attended[attended["split"] > TRAIN]
    of_held_out = (matches.per_pair(held) > 0)[rows["pair"]]
    hidden = rows["sure"].to_numpy()
    if "lag" in rows:
        hidden = hidden | (rows["time"] >= rows["pair"].map(held.groupby("pair")["time"].min()))
    doubtful = np.zeros(len(rows), bool)
    if copies != "none":
        equal, surplus = _equal_to_the_groups(own, ratings, matches)
        unknown = not matches.times_tell or surplus > 0.5
        doubtful = rows["probable"].to_numpy() | of_held_out & unknown
        doubtful |= equal & (rng.random(matches.pairs) < surplus)[rows["pair"]]
        if unknown:
            doubtful |= _beyond_cover(ratings, matches, ~(hidden | doubtful), rng)
    hidden, doubtful = (
        np.bincount(rows.index[mask], minlength=len(own)) > 0
        for mask in (hidden, doubtful & ~hidden)
    )
    if not (count := hidden.sum() + doubtful.sum()):
        return data
    own = own.assign(split=own["split"].mask(hidden, TEST))
    note = (
        f"{count:,} rows of user_ratings may give a group's rating of the item away, so they "
        "serve recommendations but not training or the metrics"
    )
    own = own.assign(doubtful=doubtful) if doubtful.any() else own
    return replace(data, user_ratings=own, notes=[*data.notes, note])


def _equal_to_the_groups(
    own: pd.DataFrame, ratings: pd.DataFrame, matches: Matches
) -> tuple[np.ndarray, float]:
    """Which rows equal a rating of their member's group, and the share of them that honest
    agreement does not explain."""
    rows, attended = matches.rows, matches.attended
    mine = pd.DataFrame({"pair": rows["pair"], "rating": own["rating"].to_numpy()[rows.index]})
    theirs = attended[["pair"]].assign(group=ratings["rating"].to_numpy()[attended["event"]])
    nearest = pd.merge_asof(
        mine.astype({"pair": np.int64}).reset_index().sort_values("rating"),
        theirs.astype({"pair": np.int64}).sort_values("group"),
        left_on="rating",
        right_on="group",
        by="pair",
        direction="nearest",
    ).sort_values("index")
    distance = (nearest["rating"] - nearest["group"]).abs().to_numpy()
    equal, rest = distance == 0, ~rows["sure"].to_numpy()
    if (count := np.count_nonzero(equal & rest)) < _FEW:
        return equal, 0.0
    steps = np.diff(np.unique(own["rating"]))
    step = 1.01 * np.median(steps) if len(steps) else 0
    beside = np.count_nonzero(rest & ~equal & (distance <= step))
    return equal, max(1 - _AGREEMENT * beside / count, 0.0)


def _beyond_cover(
    ratings: pd.DataFrame, matches: Matches, visible: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The rows beside a random share of the training ratings. A model that always saw members'
    ratings of the item would not learn what to say of an item that none of them has rated."""
    rows, attended = matches.rows, matches.attended
    beside = attended[(matches.per_pair(rows[visible]) > 0)[attended["pair"]]]
    covered, training = beside["event"].nunique(), (ratings["split"] == TRAIN).sum()
    if covered < max(_COVERED * training, _FEW):
        return np.zeros(len(rows), bool)
    bare = rng.random(len(ratings)) > _COVERED * training / covered
    return (matches.per_pair(beside[bare[beside["event"]]]) > 0)[rows["pair"]]
