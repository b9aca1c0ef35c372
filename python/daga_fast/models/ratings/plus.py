"""ca-mcgrs: a mixed linear model of groups and members, with the network on what it misses."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from scipy.sparse import csr_array
from torch import Tensor

from ...data import Dataset, Index
from ...data.rows import Rows, fields
from ...settings import Count
from .paper import RatingModel, RatingSettings
from .ridge import by_owner, design, solve
from .tastes import RANK, Individual, Tastes, item_traits

# Ridge penalties on standardised values: without criteria, and with them.
PENALTIES = {
    "shared": (6.0, 6.0),
    "item": (40.0, 60.0),
    "context": (25.0, 60.0),
    "member": (60.0, 100.0),
    "group": (35.0, 60.0),
    "group_quality": (8.0, 4.0),
    "group_taste": (1.5, 5.0),
    "group_criteria": (10.0, 10.0),
}
_FOLDS = 8
_NETWORK_ROWS = 50_000  # folds are fitted until the network has this many rows


@dataclass(frozen=True)
class RatingPlusSettings(RatingSettings):
    epochs: Count = 20
    patience: Count = 0


class RatingPlus(RatingModel):
    biases: Tensor
    places: Tensor
    blind: Tensor  # weights that give the rating and the criteria, knowing no criterion
    informed: Tensor  # weights that give the rating, knowing every criterion
    covariance: Tensor  # of the criteria's errors under `blind`

    def __init__(self, data: Dataset, settings: RatingSettings) -> None:
        super().__init__(data, settings, extra_numbers=1)
        self.users, self.groups, items = len(data.users), len(data.groups), len(data.items)
        self.values = [len(v) for v in data.contexts.values()][: self.contexts]
        outputs, criteria = 1 + len(data.criteria), self.criteria
        columns = self.users + 3 * outputs + 3 + items + sum(self.values) + self.groups * (2 + RANK)
        for name, shape in {
            "biases": (items, outputs),
            "places": (items, RANK),
            "blind": (columns, outputs),
            "informed": (columns + 1 + criteria * (1 + self.groups), 1),
            "covariance": (criteria, criteria),
        }.items():
            self.register_buffer(name, torch.zeros(shape))
        for parameter in self.network.dense[-1].parameters():
            torch.nn.init.zeros_(parameter)

    def _array(self, name: str) -> np.ndarray:
        return getattr(self, name).cpu().numpy()

    def _individual(self, data: Dataset, ratings: pd.DataFrame, owners: int) -> Individual:
        values = np.column_stack([ratings.get("rating", np.zeros(0)), fields(data, ratings)[1]])
        return Individual(
            ratings["owner"].to_numpy(), ratings["item"].to_numpy(), self.standard(values), owners
        )

    def _tastes(self, index: Index) -> Tastes:
        ratings = self._individual(index.data, index.data.user_ratings, len(index.data.users))
        return Tastes(ratings, self._array("biases"), self._array("places"))

    def _design(self, index: Index, rows: Rows, criteria: np.ndarray | None = None) -> csr_array:
        """The members' block comes first."""
        tastes, members = index.cached(self._tastes), rows.groups.members
        shares = np.repeat(1 / members.sizes.clip(1), members.sizes).astype(np.float32)
        mean = members.with_values(shares).matrix(len(index.data.users))
        seen = (rows.item >= 0) & (rows.item < len(self.biases))
        biases, places = (
            self._array(n)[rows.item * seen] * seen[:, None] for n in ("biases", "places")
        )
        taste = np.einsum("nr,nr->n", (mean @ tastes.taste)[rows.group], places)
        own = tastes.own_ratings(members, rows.group, rows.item)
        shared = [np.ones(len(rows), np.float32), (mean @ tastes.leniency)[rows.group], own, taste]
        # An item's bias among the groups themselves would be its own target.
        shared.append(biases * bool(len(tastes.own)))
        group, everyone = rows.groups.ids[rows.group], np.zeros(len(rows), int)
        blocks = [
            (mean[:, : self.users][rows.group], "member"),
            (by_owner(everyone, 1, np.column_stack(shared)), "shared"),
            (by_owner(rows.item, len(self.biases)), "item"),
            *((by_owner(rows.contexts[:, i], n), "context") for i, n in enumerate(self.values)),
            (by_owner(group, self.groups), "group"),
            (by_owner(group, self.groups, biases[:, :1]), "group_quality"),
            (by_owner(group, self.groups, places), "group_taste"),
        ]
        if criteria is not None:
            weights = (mean @ tastes.weights)[rows.group]
            personal = weights[:, 0] + np.einsum(
                "nc,nc->n", weights[:, 1 : 1 + self.criteria], criteria
            )
            blocks.append((by_owner(everyone, 1, np.column_stack([personal, criteria])), "shared"))
            blocks.append((by_owner(group, self.groups, criteria), "group_criteria"))
        return design(*((block, PENALTIES[name][criteria is not None]) for block, name in blocks))

    def _completed(self, given: np.ndarray, expected: np.ndarray) -> np.ndarray:
        """Each unknown criterion as its expectation given the known ones."""
        known, covariance = ~np.isnan(given), self._array("covariance")
        completed = np.where(known, given, expected)
        partly = np.flatnonzero(known.any(1) & ~known.all(1))
        pairs = known[partly, :, None] & known[partly, None, :]
        systems = covariance * pairs + np.eye(self.criteria) * np.where(pairs, 1e-3, 1)
        pull = np.linalg.solve(systems, (completed - expected)[partly, :, None])[..., 0]
        completed[partly] += ~known[partly] * (pull @ covariance)
        return completed

    def inputs(self, index: Index, rows: Rows) -> tuple[Tensor, Tensor]:
        given = self.standard(rows.criteria[:, : self.criteria], 1)
        blind = self._design(index, rows) @ self._array("blind")
        ratings, some = blind[:, 0].copy(), np.flatnonzero(~np.isnan(given).all(1))
        if len(some):
            known, expected = rows.take(some), blind[some, 1 : 1 + self.criteria]

            def informed(criteria: np.ndarray) -> np.ndarray:
                return (self._design(index, known, criteria) @ self._array("informed"))[:, 0]

            # From the blind rating with no criterion to the informed one with all.
            unknown = np.isnan(given[some]).mean(1)
            ratings[some] = informed(self._completed(given[some], expected))
            if unknown.any():
                ratings[some] += unknown * (blind[some, 0] - informed(expected))
        return self.tensor(np.column_stack([given, ratings])), self.tensor(ratings)

    def expected_criteria(self, index: Index, rows: Rows) -> np.ndarray:
        return self.natural(self._design(index, rows) @ self._array("blind")[:, 1:], 1)

    def _fit_linear(self, index: Index, rows: Rows, ratings: np.ndarray) -> None:
        criteria, x = self.standard(rows.criteria, 1), self._design(index, rows)
        self.blind.copy_(torch.from_numpy(solve(x, np.column_stack([ratings, criteria]))))
        given, expected = (
            criteria[:, : self.criteria],
            (x @ self._array("blind"))[:, 1 : 1 + self.criteria],
        )
        errors = np.nan_to_num(given - expected)
        self.covariance.copy_(torch.from_numpy(errors.T @ errors / max(len(errors), 1)))
        x = self._design(index, rows, self._completed(given, expected))
        self.informed.copy_(torch.from_numpy(solve(x, ratings[:, None])))

    def training_views(self, index: Index) -> tuple[Tensor, Tensor, Tensor]:
        """Fits the linear part. The network learns from its errors on rows that it was not fitted
        to, and sees each of those twice: as it is, and with some or all criteria hidden."""
        data, (rows, ratings) = index.data, self.measure(index)
        table, owners = (
            (data.user_ratings, self.users)
            if len(data.user_ratings)
            else (data.group_ratings, self.groups)
        )
        traits = item_traits(self._individual(data, table, owners), index.items)
        for buffer, array in zip((self.biases, self.places), traits, strict=True):
            buffer.copy_(torch.from_numpy(array))

        rng, views = np.random.default_rng(0), []
        folds = rng.permutation(len(rows)) % _FOLDS
        for fold in range(min(_FOLDS, len(rows), -(-_NETWORK_ROWS * _FOLDS // len(rows)))):
            self._fit_linear(index, rows.take(folds != fold), ratings[folds != fold])
            held = rows.take(folds == fold)
            hidden = rng.random(held.criteria.shape) < rng.choice([0.5, 1], (len(held), 1))
            for view in (held, replace(held, criteria=np.where(hidden, np.nan, held.criteria))):
                numbers, base = self.inputs(index, view)
                views.append(
                    (self.categories(view), numbers, self.tensor(ratings[folds == fold]) - base)
                )
        self._fit_linear(index, rows, ratings)
        categories, numbers, errors = (torch.cat(parts) for parts in zip(*views, strict=True))
        return categories, numbers, errors

    def categories(self, rows: Rows) -> Tensor:
        """The group and the item reach the network through the linear rating alone: with their
        own tokens it would learn other folds' errors, which mirror a row's own."""
        categories = super().categories(rows)
        categories[:, :2] = -1
        return categories

    def adapt(self, index: Index) -> None:
        lost = np.flatnonzero(index.user_ids.names[: self.users] == "")
        self.blind[lost] = self.informed[lost] = 0
