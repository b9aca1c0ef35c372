"""ca-mcgrs: a mixed linear model, effects of context, and the network on what those miss."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ...data import Dataset, Index
from ...data.protocol import ADDED, TRAIN
from ...data.rows import Rows, fields
from ...settings import Count
from . import reasons
from .catch_up import CatchUp
from .crosses import PAIR, Effects, crosses, estimate_variances
from .mixed import MixedModel, Sizes
from .paper import Examples, RatingModel, RatingSettings
from .people import member_ratings
from .scale import array, store
from .tastes import MemberTerms, Ratings, Tastes

_FOLDS = 8
_NETWORK_ROWS = 50_000  # folds are fitted until the network has this many rows
_TASTE_SCALES = (0.5, 1.0, 2.0, 4.0, 8.0)
_FEW = 100  # ratings, which are too few to choose by
_LIKED = 1.0  # the standard rating of an item that a newcomer names without one
_TRUST_PRIOR = 5.0  # towards groups following their members' contexts in full


@dataclass(frozen=True)
class RatingPlusSettings(RatingSettings):
    epochs: Count = 20
    patience: Count = 0


class _Remainder(NamedTuple):
    """What the mixed model misses of the known ratings, without criteria and with them."""

    blind: Effects
    informed: Effects
    catch_up: CatchUp | None


class RatingPlus(RatingModel):
    """Only the mixed model's weights are stored. Members' tastes and the effects of crosses are
    solved from the ratings that the index holds, so they follow added and removed rows."""

    extra_numbers = 1  # the linear rating

    blind_variances: Tensor  # of the crosses in groups' ratings, knowing no criterion
    informed_variances: Tensor  # and knowing all
    member_variances: Tensor  # of the crosses in members' own ratings
    member_trust: Tensor  # how far a group follows what a context does to its members

    def __init__(self, data: Dataset, settings: RatingSettings) -> None:
        super().__init__(data, settings)
        for name in ("blind_variances", "informed_variances", "member_variances"):
            self.register_buffer(name, torch.zeros(len(crosses(self.contexts))))
        self.register_buffer("member_trust", torch.zeros(()))

    def allocate(self, sizes: Sizes) -> None:
        super().allocate(sizes)
        outputs = 1 + len(self.criteria_scale.mean)
        self.linear = MixedModel(sizes, outputs=outputs, criteria=self.criteria)
        for parameter in self.network.dense[-1].parameters():
            torch.nn.init.zeros_(parameter)

    def fit_linear(self, index: Index) -> None:
        data, (rows, ratings) = index.data, self.training_rows(index)
        store(self.blind_variances, estimate_variances(self._fields(rows), ratings))
        if len(data.user_ratings):
            own = self._standard(data, data.user_ratings, len(data.users))
            self.linear.fit_items(own)
            if self.contexts:
                in_context = self._own_fields(index)
                store(self.member_variances, estimate_variances(in_context, own.values[:, 0]))
        else:
            theirs = self._standard(data, data.group_ratings, len(data.groups))
            alone = index.protocol.users_as_groups
            self.linear.fit_items(theirs, self._taste_scale(index, theirs) if alone else 1.0)
        self._fit_mixed(index, rows, ratings)
        blind, informed = self._errors(index, rows, ratings).T
        shifts = self._member_shifts(index, rows)
        trust = (shifts @ blind + _TRUST_PRIOR) / (shifts @ shifts + _TRUST_PRIOR)
        if trust < 0.5:  # the groups' ratings are nearer to ignoring them than to following
            self.member_variances.zero_()
        elif self.member_variances.any():  # the groups' own effects need only make up the rest
            self.member_trust.fill_(float(min(trust, 1)))
            rest = ratings - float(self.member_trust) * shifts
            store(self.blind_variances, estimate_variances(self._fields(rows), rest))
            self._fit_mixed(index, rows, ratings)
        if self.criteria:
            store(self.informed_variances, estimate_variances(self._fields(rows), informed))

    def examples(self, index: Index) -> Examples:
        """The errors of the linear part on rows that it was not fitted to. The network sees each
        row twice: as it is, and with some or all criteria hidden."""
        (rows, ratings), rng, views = self.training_rows(index), np.random.default_rng(0), []
        trained = {name: weights.clone() for name, weights in self.linear.state_dict().items()}
        folds = rng.permutation(len(rows)) % _FOLDS
        for fold in range(min(_FOLDS, len(rows), -(-_NETWORK_ROWS * _FOLDS // len(rows)))):
            rest, held = (
                (rows.take(folds != fold), ratings[folds != fold]),
                rows.take(folds == fold),
            )
            self._fit_mixed(index, *rest)
            remainder = self._remainder_of(index, *rest)
            hidden = rng.random(held.criteria.shape) < rng.choice([0.5, 1], (len(held), 1))
            for view in (held, replace(held, criteria=np.where(hidden, np.nan, held.criteria))):
                numbers, base = self._inputs(index, view, remainder)
                errors = self.tensor(ratings[folds == fold]) - base
                views.append((self.categories(view), numbers, errors))
        self.linear.load_state_dict(trained)
        return Examples(*(torch.cat(parts) for parts in zip(*views, strict=True)))

    def inputs(self, index: Index, rows: Rows) -> tuple[Tensor, Tensor]:
        return self._inputs(index, rows, index.cached(self._remainder))

    def categories(self, rows: Rows) -> Tensor:
        """The group and the item reach the network through the linear rating alone: with their
        own tokens it would learn other folds' errors, which mirror a row's own."""
        nobody = replace(rows.groups, ids=np.full(len(rows.groups), -1))
        return super().categories(replace(rows, groups=nobody, item=np.full(len(rows), -1)))

    def expected_criteria(self, index: Index, rows: Rows) -> np.ndarray:
        expected = self.linear.expected(rows, self._members(index, rows))
        return self.criteria_scale.natural(expected[:, 1:])

    def grounds(self, index: Index, rows: Rows) -> list[reasons.Ground]:
        group, items = rows.groups, rows.item
        rated, mean = member_ratings(index, group), float(self.rating_scale.mean)
        places = array(self.linear.places)
        return [
            *super().grounds(index, rows),
            reasons.own_ratings(index, group, items, rated, mean),
            reasons.taste(index, group, items, rated, mean, places),
        ]

    def adapt(self, index: Index) -> None:
        self.linear.forget(np.flatnonzero(index.user_ids.names[: self.linear.users] == ""))

    def _inputs(self, index: Index, rows: Rows, remainder: _Remainder) -> tuple[Tensor, Tensor]:
        given, members = self._given(rows), self._members(index, rows)
        _, ratings = self.linear.ratings(rows, members, given)
        known, crossed = (~np.isnan(given)).sum(1) / max(self.criteria, 1), self._fields(rows)
        blind = remainder.blind(crossed) + self._trusted_shifts(index, rows)
        changes = np.column_stack([blind, remainder.informed(crossed)])
        if remainder.catch_up:
            changes += remainder.catch_up(rows)
        ratings = ratings + (1 - known) * changes[:, 0] + known * changes[:, 1]
        if rows.groups.newcomers is not None and not members.anyone_rates:
            # No weight was learned for members' own ratings, so they count as they are.
            taste = np.einsum("nr,nr->n", members.taste, self.linear.traits(rows.item)[1])
            ratings = ratings + members.leniency[:, 0] + taste + members.own[:, 0]
        ratings = ratings.astype(np.float32)
        return self.tensor(np.column_stack([given, ratings])), self.tensor(ratings)

    def _taste_scale(self, index: Index, everyone: Ratings) -> float:
        """The one that best predicts pairs that are held out of the training ratings."""
        rows, ratings = self.training_rows(index)
        held = (PAIR.cells(self._fields(rows)) >> np.uint64(32)) % np.uint64(_FOLDS) == 0
        if held.sum() < _FEW or held.all():
            return 1.0
        rest = Ratings(
            everyone.owner[~held], everyone.item[~held], everyone.values[~held], everyone.owners
        )
        self.linear.fit_items(rest)
        places, errors = self.linear.places.clone(), {}
        for scale in _TASTE_SCALES:
            self.linear.places.copy_(places * scale)
            self._fit_mixed(index, rows.take(~held), ratings[~held])
            errors[scale] = np.square(
                self._errors(index, rows.take(held), ratings[held])[:, 0]
            ).mean()
            if errors[scale] > min(errors.values()):
                break
        return min(errors, key=errors.__getitem__)

    def _fit_mixed(self, index: Index, rows: Rows, ratings: np.ndarray) -> None:
        """Effects of crosses are taken out first, or groups' tastes would be fitted to them."""
        crossed, rest = self._fields(rows), ratings - self._trusted_shifts(index, rows)
        self.linear.fit(
            rows,
            self._members(index, rows),
            ratings=ratings,
            blind_ratings=rest - Effects(crossed, rest, array(self.blind_variances))(crossed),
            criteria=self.criteria_scale.standard(rows.criteria),
        )

    def _errors(self, index: Index, rows: Rows, ratings: np.ndarray) -> np.ndarray:
        """[rows, the mixed model's error without criteria and with them]"""
        blind, informed = self.linear.ratings(rows, self._members(index, rows), self._given(rows))
        blind = blind + self._trusted_shifts(index, rows)
        return np.column_stack([ratings - blind, ratings - informed])

    def _remainder(self, index: Index) -> _Remainder:
        """Ratings that groups had held out stay out, so `predict` can be judged on them."""
        table = index.data.group_ratings
        if not index.protocol.users_as_groups:
            table = table[table["split"].isin([TRAIN, ADDED])]
        ratings = self.rating_scale.standard(table["rating"].to_numpy())
        late = (table["split"] != TRAIN).to_numpy()
        return self._remainder_of(index, Rows.of_ratings(index, table), ratings, late)

    def _remainder_of(
        self, index: Index, rows: Rows, ratings: np.ndarray, late: np.ndarray | None = None
    ) -> _Remainder:
        blind, informed = array(self.blind_variances), array(self.informed_variances)
        any_late = late is not None and late.any()
        errors, catch_up = np.zeros((len(rows), 2)), None
        if any_late or blind.any() or informed.any():
            errors = self._errors(index, rows, ratings)
        crossed, every = self._fields(rows), crosses(self.contexts)
        if late is not None and any_late:
            # What the crosses explain is theirs, and no sign of a changed bias or taste.
            unexplained = errors - np.column_stack(
                [
                    Effects(crossed, e, v)(crossed)
                    for e, v in zip(errors.T, (blind, informed), strict=True)
                ]
            )
            pairs = not blind[every.index(PAIR)]
            catch_up = CatchUp(self.linear, rows, unexplained, late, pairs=pairs)
            errors = errors - catch_up(rows)
        beyond_main = np.array([not cross.main for cross in every])
        return _Remainder(
            Effects(crossed, errors[:, 0], blind * beyond_main),
            Effects(crossed, errors[:, 1], informed * beyond_main),
            catch_up,
        )

    def _given(self, rows: Rows) -> np.ndarray:
        return self.criteria_scale.standard(rows.criteria)[:, : self.criteria]

    def _fields(self, rows: Rows) -> np.ndarray:
        return np.column_stack([rows.group_ids, rows.item, rows.contexts[:, : self.contexts]])

    def _standard(self, data: Dataset, table: pd.DataFrame, owners: int) -> Ratings:
        ratings = self.rating_scale.standard(np.asarray(table.get("rating", np.zeros(0))))
        criteria = self.criteria_scale.standard(fields(data, table).criteria)
        values = np.column_stack([ratings, criteria])
        return Ratings(table["owner"].to_numpy(), table["item"].to_numpy(), values, owners)

    def _tastes(self, index: Index) -> Tastes:
        data = index.data
        ratings = self._standard(data, data.user_ratings, len(data.users))
        return Tastes(ratings, array(self.linear.biases), array(self.linear.places))

    def _members(self, index: Index, rows: Rows) -> MemberTerms:
        tastes, groups = index.cached(self._tastes), rows.groups
        if groups.newcomers is None:
            return tastes.terms(groups.members, rows.group, rows.item)
        values = np.full((len(groups.newcomers.items), self.linear.biases.shape[1]), np.nan)
        if groups.newcomer_ratings is not None:
            values[:, 0] = self.rating_scale.standard(groups.newcomer_ratings)
        values[:, 0] = np.nan_to_num(values[:, 0], nan=_LIKED)
        named = groups.newcomers
        ratings = Ratings(named.owners(), named.items, values.astype(np.float32), len(named))
        newcomers = Tastes(ratings, array(self.linear.biases), array(self.linear.places))
        return tastes.terms(groups.members, rows.group, rows.item, newcomers)

    def _own_fields(self, index: Index) -> np.ndarray:
        own = index.data.user_ratings
        contexts = fields(index.data, own).contexts[:, : self.contexts]
        return np.column_stack([own["owner"], own["item"], contexts])

    def _member_effects(self, index: Index) -> Effects:
        ratings = np.asarray(index.data.user_ratings.get("rating", np.zeros(0)))
        standard = self.rating_scale.standard(ratings)
        return Effects(self._own_fields(index), standard, array(self.member_variances))

    def _member_shifts(self, index: Index, rows: Rows) -> np.ndarray:
        """What each row's contexts do to its members' own ratings of the item, on average."""
        if not self.member_variances.any():
            return np.zeros(len(rows), np.float32)
        members = rows.groups.members.take(rows.group)
        crossed = self._fields(rows)[members.owners()]
        crossed[:, 0] = members.items.clip(min=-1)
        shifts = index.cached(self._member_effects)(crossed, contexts_only=True)
        return np.bincount(members.owners(), shifts, len(rows)) / members.sizes.clip(1)

    def _trusted_shifts(self, index: Index, rows: Rows) -> np.ndarray:
        return float(self.member_trust) * self._member_shifts(index, rows)
