"""What the models of individuals share: a spectrum, its penalty, and the mean over members."""

import copy
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from ...data import Dataset, Groups, Index, Lists
from ..interfaces import Ranker
from ..scores import ComputedScores, row_blocks
from .profiles import Profiles, RatingRange, Rehearsal, people_return, rating_range
from .spectrum import Spectrum, StoredSpectrum

_PENALTIES = [100 * 2.0**power for power in range(-6, 10)]
_JUDGED = 1000  # people of a rehearsal, by whom a penalty is chosen
_DEPTH = 20
_KEPT_SCORES = 1 << 24


class Individuals(Ranker):
    """Scores a group by the mean of its members' own scores."""

    learns_from = ("group_items", "group_ratings", "user_items", "user_ratings")
    score_kind = "chance"
    own_strategy = "average"
    uses_opinions: ClassVar[bool] = False  # how well people liked what they rated

    penalty: Tensor
    rating_range: Tensor
    returning: Tensor  # whether people often have an item again

    def __init__(self, data: Dataset, settings: Any) -> None:
        super().__init__(data, settings)
        self.spectrum = StoredSpectrum()
        self.register_buffer("penalty", torch.ones(()))
        self.register_buffer("rating_range", torch.zeros(2))
        self.register_buffer("returning", torch.tensor(False))

    @property
    def scale(self) -> RatingRange:
        lowest, highest = self.rating_range.tolist()
        return lowest, highest

    @abstractmethod
    def strengths(self, profiles: Profiles) -> np.ndarray:
        """Each entry's value in the matrix that EASE is solved on."""

    @abstractmethod
    def own_scores(self, index: Index, profiles: Profiles) -> Tensor:
        """[people, items], on the CPU."""

    def histories(self, profiles: Profiles) -> Lists:
        return profiles.had.with_values(self.strengths(profiles).astype(np.float32))

    def spectrum_of(self, everyone: Profiles, items: int) -> Spectrum:
        everyone = everyone.thinned()
        matrix = self.histories(everyone).matrix(items).copy()
        matrix.eliminate_zeros()
        if not (self.uses_opinions and everyone.opinions.any()):
            return Spectrum.of(matrix)
        return Spectrum.of(matrix, everyone.had.with_values(everyone.opinions).matrix(items).copy())

    def measure(self, index: Index) -> None:
        self.rating_range.copy_(torch.tensor(rating_range(index), dtype=torch.float32))
        self.returning.fill_(people_return(index))
        self.spectrum.put(self.spectrum_of(Profiles.of_everyone(index, self.scale), index.items))

    def refitted(self, index: Index) -> Self:
        everyone = Profiles.of_everyone(index, self.scale)
        histories = self.histories(everyone.thinned())
        totals = np.bincount(histories.items, np.asarray(histories.values) ** 2, index.items)
        if np.allclose(totals, self.spectrum.get(index.items).totals.numpy(), rtol=0, atol=0.01):
            return self
        model = copy.deepcopy(self, {id(self.spectrum): StoredSpectrum().to(self.device)})
        model.spectrum.put(self.spectrum_of(everyone, index.items))
        return model

    def rehearsed_penalty(self, rehearsal: Rehearsal, spectrum: Spectrum) -> float:
        """The one with which EASE ranks the rehearsal's hidden items best."""
        people = rehearsal.people
        people = people[:: -(-len(people) // _JUDGED) or 1]
        discounts = 1 / np.log2(np.arange(min(_DEPTH, spectrum.items)) + 2)

        def quality(penalty: float) -> float:
            ease, total = spectrum.filter(penalty), 0.0
            for block in row_blocks(len(people), spectrum.items):
                profiles = rehearsal.profiles.take(people[block])
                targets = rehearsal.targets.take(people[block])
                scores = ease.scores(self.histories(profiles))
                scores[profiles.owners, profiles.had.items] = -torch.inf
                wanted = targets.matrix(spectrum.items).toarray()
                hits = np.take_along_axis(wanted, scores.topk(len(discounts)).indices.numpy(), 1)
                best = discounts.cumsum()[targets.sizes.clip(max=len(discounts)) - 1]
                total += (hits @ discounts / best).sum()
            return total

        return best_penalty(quality)

    def scores(self, index: Index, groups: Groups) -> ComputedScores:
        def dense(rows: slice) -> Tensor:
            start, stop, _ = rows.indices(len(groups))
            return torch.from_numpy(self._means(index, groups, start, stop)).to(self.device)

        return ComputedScores(dense, len(groups), index.items)

    def _means(self, index: Index, groups: Groups, start: int, stop: int) -> np.ndarray:
        """Of some of the groups. One with no members counts as a person with no history."""
        offsets = groups.members.offsets[start : stop + 1]
        sizes, rows_of = np.diff(offsets), defaultdict(list)
        users = groups.members.items[offsets[0] : offsets[-1]].tolist()
        for row, user in zip(np.repeat(np.arange(len(sizes)), sizes).tolist(), users, strict=True):
            rows_of[user].append(row)
        means = np.zeros((len(sizes), index.items), np.float32)
        for user, scores in self._each(index, groups, sorted(rows_of)):
            for row in rows_of[user]:
                means[row] += scores
        if not sizes.all():
            nobody = Profiles.of_members(index, Groups(Lists.of([[]]), np.array([-1])), self.scale)
            means[sizes == 0] = self.own_scores(index, nobody.take(np.array([-1]))).numpy()
        means /= sizes.clip(1).astype(np.float32)[:, None]
        return means

    def _each(
        self, index: Index, groups: Groups, users: list[int]
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Each user's own scores. They are kept until the index changes, or too many are."""
        kept, missing = index.cached(self._kept_scores, float(self.penalty)), []
        for user in users:
            if (scores := kept.get(user)) is None:
                missing.append(user)
            else:
                yield user, scores
        for block in self.blocks(len(missing), index.items):
            asked = replace(groups, members=Lists.of([missing[block]]))
            with torch.no_grad():
                found = self.own_scores(index, Profiles.of_members(index, asked, self.scale))
            if (len(kept) + len(found)) * index.items > _KEPT_SCORES:
                kept.clear()
            for user, scores in zip(missing[block], found.numpy(), strict=True):
                if user >= 0:
                    kept[user] = scores
                yield user, scores

    def _kept_scores(self, index: Index, penalty: float) -> dict[int, np.ndarray]:
        return {}

    @staticmethod
    def blocks(people: int, items: int) -> list[slice]:
        """As many people at a time as leave room for several arrays over the catalogue."""
        return row_blocks(people, max(8 * items, 1 << 16))


def best_penalty(quality: Callable[[float], float]) -> float:
    """Climbs from a usual one, in steps of four times and then of two."""
    measured = cache(lambda place: quality(_PENALTIES[place]))
    best = _PENALTIES.index(100)
    for step in (2, 1):
        while True:
            near = [p for p in (best, best + step, best - step) if 0 <= p < len(_PENALTIES)]
            if (found := max(near, key=measured)) == best:
                break
            best = found
    return _PENALTIES[best]
