"""The mixed linear model: what everyone shares, and how each item, group and member differs."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn

from ...data.rows import Rows
from .ridge import by_owner, design, solve
from .scale import array, store
from .tastes import RANK, MemberTerms, Ratings, item_traits


class Penalty(NamedTuple):
    """Of a ridge on standard values."""

    blind: float  # where no criterion is known
    informed: float  # where all are


PENALTIES = {
    "shared": Penalty(6.0, 6.0),
    "item": Penalty(40.0, 60.0),
    "context": Penalty(25.0, 60.0),
    "member": Penalty(60.0, 100.0),
    "group": Penalty(35.0, 60.0),
    "group_quality": Penalty(8.0, 4.0),
    "group_taste": Penalty(1.5, 5.0),
    "group_criteria": Penalty(10.0, 10.0),
}


class Sizes(NamedTuple):
    """How many ids of each kind a model was trained with. Its data may have gained more."""

    users: int
    groups: int
    items: int
    contexts: list[int]  # the values of each context in use


class MixedModel(nn.Module):
    """Works on standard values. It predicts `outputs` of them, the rating and every criterion,
    and reads the first `criteria` criteria."""

    biases: Tensor  # each item's, in the rating and in each criterion
    places: Tensor  # each item's, in the space of tastes
    blind: Tensor  # weights that give the rating and the criteria, knowing no criterion
    informed: Tensor  # weights that give the rating, knowing every criterion
    covariance: Tensor  # of the criteria's errors under `blind`

    def __init__(self, sizes: Sizes, *, outputs: int, criteria: int) -> None:
        super().__init__()
        self.users, self.groups, self.items, self.context_sizes = sizes
        self.criteria = criteria
        shared = 3 * outputs + 3
        columns = (
            self.users + shared + self.items + sum(self.context_sizes) + self.groups * (2 + RANK)
        )
        for name, shape in {
            "biases": (self.items, outputs),
            "places": (self.items, RANK),
            "blind": (columns, outputs),
            "informed": (columns + 1 + criteria * (1 + self.groups), 1),
            "covariance": (criteria, criteria),
        }.items():
            self.register_buffer(name, torch.zeros(shape))

    def fit_items(self, ratings: Ratings, taste_scale: float = 1.0) -> None:
        """A larger `taste_scale` lets tastes differ more."""
        biases, places = item_traits(ratings, self.items)
        store(self.biases, biases)
        store(self.places, places * np.float32(taste_scale))

    def traits(self, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Biases and places, which are zero for an item that came after training."""
        seen = (items >= 0) & (items < self.items)
        biases, places = (array(t)[items * seen] for t in (self.biases, self.places))
        return biases * seen[:, None], places * seen[:, None]

    def fit(
        self,
        rows: Rows,
        members: MemberTerms,
        *,
        ratings: np.ndarray,
        blind_ratings: np.ndarray,
        criteria: np.ndarray,
    ) -> None:
        """`blind_ratings` are the targets of the fit that knows no criteria."""
        x = self._design(rows, members)
        store(self.blind, solve(x, np.column_stack([blind_ratings, criteria])))
        if not self.criteria:
            return
        given = criteria[:, : self.criteria]
        expected = (x @ array(self.blind))[:, 1 : 1 + self.criteria]
        errors = np.nan_to_num(given - expected)
        store(self.covariance, errors.T @ errors / max(len(errors), 1))
        x = self._design(rows, members, self._completed(given, expected))
        store(self.informed, solve(x, ratings[:, None]))

    def expected(self, rows: Rows, members: MemberTerms) -> np.ndarray:
        """[rows, the rating and each criterion], knowing no criterion."""
        return self._design(rows, members) @ array(self.blind)

    def ratings(
        self, rows: Rows, members: MemberTerms, given: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's rating knowing no criterion, and knowing those that are `given`."""
        expected = self.expected(rows, members)
        blind, criteria = expected[:, 0], expected[:, 1 : 1 + self.criteria]
        if np.isnan(given).all():
            return blind, blind

        def informed(values: np.ndarray) -> np.ndarray:
            return (self._design(rows, members, values) @ array(self.informed))[:, 0]

        # From the blind rating with no criterion to the informed one with all.
        ratings, unknown = informed(self._completed(given, criteria)), np.isnan(given).mean(1)
        if unknown.any():
            ratings += unknown * (blind - informed(criteria))
        return blind, ratings

    def forget(self, users: np.ndarray) -> None:
        """Deletes the weights that are those users' own, which come first."""
        own = users[users < self.users]
        self.blind[own] = self.informed[own] = 0

    def _design(
        self, rows: Rows, members: MemberTerms, criteria: np.ndarray | None = None
    ) -> csr_array:
        biases, places = self.traits(rows.item)
        shared = [
            np.ones(len(rows), np.float32),
            members.leniency,
            members.own,
            np.einsum("nr,nr->n", members.taste, places),
            # An item's bias among the groups themselves would be its own target.
            biases * members.anyone_rates,
        ]
        group, everyone = rows.group_ids, np.zeros(len(rows), int)
        contexts = enumerate(self.context_sizes)
        blocks = [
            (members.shares[:, : self.users], "member"),
            (by_owner(everyone, 1, np.column_stack(shared)), "shared"),
            (by_owner(rows.item, self.items), "item"),
            *((by_owner(rows.contexts[:, i], size), "context") for i, size in contexts),
            (by_owner(group, self.groups), "group"),
            (by_owner(group, self.groups, biases[:, :1]), "group_quality"),
            (by_owner(group, self.groups, places), "group_taste"),
        ]
        if criteria is None:
            return design(*((block, PENALTIES[name].blind) for block, name in blocks))
        intercept, slopes = members.weights[:, 0], members.weights[:, 1 : 1 + self.criteria]
        personal = intercept + np.einsum("nc,nc->n", slopes, criteria)
        blocks.append((by_owner(everyone, 1, np.column_stack([personal, criteria])), "shared"))
        blocks.append((by_owner(group, self.groups, criteria), "group_criteria"))
        return design(*((block, PENALTIES[name].informed) for block, name in blocks))

    def _completed(self, given: np.ndarray, expected: np.ndarray) -> np.ndarray:
        """Each unknown criterion as its expectation given the known ones."""
        known, covariance = ~np.isnan(given), array(self.covariance)
        completed = np.where(known, given, expected)
        partly = np.flatnonzero(known.any(1) & ~known.all(1))
        pairs = known[partly, :, None] & known[partly, None, :]
        systems = covariance * pairs + np.eye(self.criteria) * np.where(pairs, 1e-3, 1)
        pull = np.linalg.solve(systems, (completed - expected)[partly, :, None])[..., 0]
        completed[partly] += ~known[partly] * (pull @ covariance)
        return completed
