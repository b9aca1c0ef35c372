"""`personal-ratings`: ranks by what members would choose and like, and predicts their ratings."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from ...data import Dataset, Groups, Index, Lists
from ...data.rows import Rows
from ..interfaces import Explanation, Rater
from ..members import alone
from ..phases import Fit, Job, Phase
from ..ratings.plus import RatingPlus, RatingPlusSettings
from ..scores import ComputedScores, Scores, row_blocks
from .profiles import LIKED
from .ranker import Personal, PersonalSettings

_STEEPNESS = 2.5  # of the chance of a like, for each spread of the ratings
_NOTABLE = 0.3  # spreads by which a context must raise a rating to be the reason


@dataclass(frozen=True)
class PersonalRatingsSettings(PersonalSettings, RatingPlusSettings):
    pass


class PersonalRatings(Rater):
    """A member's score is their chance under `personal`, times what the request's context does to
    their chance of a like under `ca-mcgrs`, which also predicts the ratings."""

    score_kind = "chance"
    own_strategy = "average"

    def __init__(self, data: Dataset, settings: PersonalRatingsSettings) -> None:
        super().__init__(data, settings)
        self.choices = Personal(data, settings)
        self.ratings = RatingPlus(data, settings)

    def phases(self, job: Job) -> Iterator[Phase]:
        yield from self.choices.phases(job)
        for phase in self.ratings.phases(job):
            yield phase
            if isinstance(phase, Fit) and not (self.ratings.criteria or self.ratings.contexts):
                break  # the network would have nothing to attend to

    def refitted(self, index: Index) -> Self:
        choices = self.choices.refitted(index)
        return self if choices is self.choices else copy.deepcopy(self, {id(self.choices): choices})

    def adapt(self, index: Index) -> None:
        self.ratings.adapt(index)

    def predict(self, index: Index, rows: Rows) -> np.ndarray:
        return self.ratings.predict(index, rows)

    def excluded(self, index: Index, groups: Groups) -> Lists:
        return self.ratings.excluded(index, groups)

    def scores(self, index: Index, groups: Groups) -> Scores:
        if not self.ratings.contexts or groups.contexts is None or (groups.contexts < 0).all():
            return self.choices.scores(index, groups)

        def dense(rows: slice) -> Tensor:
            means = [
                self._in_context(index, groups.take(np.array([row])))
                for row in range(len(groups))[rows]
            ]
            return torch.stack(means)

        return ComputedScores(dense, len(groups), index.items)

    def _in_context(self, index: Index, group: Groups) -> Tensor:
        members = alone(index, group) if len(group.members.items) else group
        chances = self.choices.scores(index, members)
        total = torch.zeros(index.items, dtype=torch.float32)
        lowest, highest = self.choices.scale
        like = self.ratings.rating_scale.standard(np.array([lowest + LIKED * (highest - lowest)]))
        for block in row_blocks(len(members), 16 * index.items):
            which = np.arange(len(members))[block]
            rows = self.ratings.unrated(index, members, which, np.arange(index.items))
            there, anywhere = (
                expit(_STEEPNESS * (self.ratings.standard_ratings(index, some) - like))
                for some in (rows, replace(rows, contexts=np.full_like(rows.contexts, -1)))
            )
            changes = torch.from_numpy(there / anywhere.clip(min=1e-6)).view(len(which), -1)
            total += (chances.dense(block).cpu() * changes).sum(0)
        return (total / len(members)).to(self.device)

    def explain(self, index: Index, groups: Groups, items: np.ndarray) -> Explanation:
        explanation = self.choices.explain(index, groups, items)
        rows = self.ratings.unrated(index, groups, np.zeros(1, int), items)
        reasons, least = (
            list(explanation.reasons or ()),
            _NOTABLE * float(self.ratings.rating_scale.spread),
        )
        grounds = self.ratings.context_grounds(index, rows)
        for place, rating in enumerate(self.predict(index, rows).tolist()):
            explanation.evidence[place] = {
                "predicted_rating": rating,
                **explanation.evidence[place],
            }
            best = max(grounds, key=lambda ground: ground.lifts[place], default=None)
            if best and best.lifts[place] > least:
                reasons[place] = best.sentence(place) or reasons[place]
        return replace(explanation, reasons=reasons)
