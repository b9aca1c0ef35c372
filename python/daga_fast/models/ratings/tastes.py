"""What members' own ratings say: their leniency, their taste and how they weigh the criteria."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import LinearOperator, eigsh

from ...data import Lists
from .ridge import by_owner, design, solve

RANK = 12
_BIAS_PENALTY, _TASTE_PENALTY, _WEIGHT_PENALTY = 3.0, 0.5, 8.0


@dataclass
class Ratings:
    """Ratings by one kind of owner. `values` are the standardised rating and criteria."""

    owner: np.ndarray
    item: np.ndarray
    values: np.ndarray
    owners: int


def item_traits(ratings: Ratings, items: int) -> tuple[np.ndarray, np.ndarray]:
    """Each item's bias [items, values], and a place [items, RANK] near the items that the same
    people like."""
    x = design(
        (by_owner(ratings.item, items), _BIAS_PENALTY),
        (by_owner(ratings.owner, ratings.owners), _BIAS_PENALTY),
    )
    weights = solve(x, ratings.values)
    left = ratings.values[:, 0] - x @ weights[:, 0]
    counts = np.bincount(ratings.item, minlength=items) + 30.0
    z = csr_array(
        (left / np.sqrt(counts[ratings.item]), (ratings.owner, ratings.item)),
        (ratings.owners, items),
    )
    places, rank = np.zeros((items, RANK), np.float32), min(RANK, items - 1)
    if rank and z.count_nonzero() > len(np.unique(ratings.owner)):
        own = z.power(2).sum(0)  # an item's covariance with itself is mostly noise
        shift = own.max()  # keeps the operator from vanishing
        covariance = LinearOperator(
            (items, items), lambda v: z.T @ (z @ v) + (shift - own) * v, dtype=float
        )
        start = np.random.default_rng(0).normal(size=items)
        strengths, vectors = eigsh(covariance, rank, which="LA", v0=start, tol=1e-6)
        places[:, :rank] = vectors * np.sqrt((strengths - shift).clip(0))
    return weights[:items] * _BIAS_PENALTY**-0.5, places


class MemberTerms(NamedTuple):
    """For each row, means over the members of its group."""

    shares: csr_array  # [rows, users]: each member's part in the mean
    leniency: np.ndarray  # in the rating and in each criterion
    taste: np.ndarray  # in the space of the items' places
    weights: np.ndarray  # how their intercept and their weight of each criterion differ
    own: np.ndarray  # their surprise at the row's item, and the share who have rated it
    anyone_rates: bool  # whether any known user has a rating


class Tastes:
    """Of each owner of `ratings`, given the items' biases and places."""

    def __init__(self, ratings: Ratings, biases: np.ndarray, places: np.ndarray) -> None:
        known = ratings.item < len(biases)
        owner, item, values = ratings.owner[known], ratings.item[known], ratings.values[known]

        def each_owner(inputs: np.ndarray, target: np.ndarray, penalty: float) -> np.ndarray:
            x = design((by_owner(owner, ratings.owners, inputs), penalty))
            return (
                solve(x, target).reshape(ratings.owners, inputs.shape[1] * target.shape[1])
                * penalty**-0.5
            )

        left = values - biases[item]
        self.leniency = each_owner(np.ones((len(owner), 1), np.float32), left, _BIAS_PENALTY)
        left = np.nan_to_num(left - self.leniency[owner])
        self.taste = each_owner(places[item], left[:, :1], _TASTE_PENALTY)
        # How each person's weights differ from everyone's.
        criteria = np.column_stack([np.ones(len(owner), np.float32), np.nan_to_num(values[:, 1:])])
        common = np.linalg.lstsq(criteria, values[:, :1], rcond=None)[0]
        self.weights = each_owner(criteria, values[:, :1] - criteria @ common, _WEIGHT_PENALTY)
        # Each (person, item)'s mean surprise, and a 1.
        self.rated = Lists.of_pairs(owner, item, (ratings.owners, len(biases)))
        self.own = np.zeros((len(self.rated.items), values.shape[1] + 1), np.float32)
        np.add.at(
            self.own, self.rated.find(owner, item), np.column_stack([left, np.ones(len(owner))])
        )
        self.own /= self.own[:, -1:]

    def terms(
        self, members: Lists, group: np.ndarray, item: np.ndarray, newcomers: "Tastes | None" = None
    ) -> MemberTerms:
        """For rows of a `group`, whose `members` may include `newcomers`, and an `item`."""
        shares = np.repeat(1 / members.sizes.clip(1), members.sizes).astype(np.float32)
        members = members.with_values(shares)
        terms = self._terms(members.keep(members.items >= 0), group, item)
        if newcomers is None:
            return terms
        new = members.keep(members.items < 0)
        theirs = newcomers._terms(Lists(-1 - new.items, new.offsets, new.values), group, item)
        summed = ("leniency", "taste", "own")
        return terms._replace(**{n: getattr(terms, n) + getattr(theirs, n) for n in summed})

    def _terms(self, members: Lists, group: np.ndarray, item: np.ndarray) -> MemberTerms:
        mean = members.matrix(len(self.taste))
        return MemberTerms(
            shares=mean[group],
            leniency=(mean @ self.leniency)[group],
            taste=(mean @ self.taste)[group],
            weights=(mean @ self.weights)[group],
            own=self._own_ratings(members, group, item),
            anyone_rates=bool(len(self.own)),
        )

    def _own_ratings(self, members: Lists, group: np.ndarray, item: np.ndarray) -> np.ndarray:
        """For each row, the mean over the members of `own`; a member without a rating gives 0."""
        entries = self.rated.with_values(np.arange(len(self.own))).take(members.items)
        owners = np.repeat(members.owners(), entries.sizes)
        pairs = Lists.of_pairs(
            owners, entries.items, (len(members), max(entries.items.max(initial=0) + 1, 1))
        )
        shares = np.repeat(np.asarray(members.values), entries.sizes)
        at = pairs.find(owners, entries.items), entries.values
        return (csr_array((shares, at), (len(pairs.items) + 1, len(self.own))) @ self.own)[
            pairs.find(group, item)
        ]
