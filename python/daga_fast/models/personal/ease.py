"""The `ease` baseline."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...data import Groups, Index
from ...settings import Amount
from .. import wording
from ..interfaces import Explanation
from ..phases import Fit, Job
from .base import Individuals, best_penalty
from .profiles import Profiles, rehearsals
from .reasons import closest
from .spectrum import Filter

_NEVER = -1.0  # the score of what cannot be chosen


@dataclass(frozen=True)
class EaseSettings:
    penalty: Amount | None = None  # by default the best on validation


class Ease(Individuals):
    """EASE on what each person has visited or liked."""

    def strengths(self, profiles: Profiles) -> np.ndarray:
        return profiles.liked

    def phases(self, job: Job) -> list[Fit]:
        return [Fit("ease", lambda: self._fit(job))]

    def _fit(self, job: Job) -> None:
        index = job.index
        self.measure(index)

        def quality(penalty: float) -> float:
            self.penalty.fill_(penalty)
            return job.validate(self) or 0.0

        if self.settings.penalty is not None:
            penalty = max(self.settings.penalty, 1e-3)
        elif len(index.data.group_items):
            penalty = best_penalty(quality)
        else:  # validation has no visits to rank
            rehearsal = next(rehearsals(index.data, self.scale, job.seed))
            spectrum = self.spectrum_of(rehearsal.profiles, index.items)
            penalty = self.rehearsed_penalty(rehearsal, spectrum)
        self.penalty.fill_(penalty)

    def _filter(self, index: Index) -> Filter:
        return self.spectrum.get(index.items).filter(float(self.penalty))

    def own_scores(self, index: Index, profiles: Profiles) -> Tensor:
        ease = self._filter(index)
        scores = ease.scores(self.histories(profiles))
        if not self.returning:
            scores.numpy()[profiles.owners, profiles.had.items] = 0
        return scores.clamp_(min=_NEVER / 2).masked_fill_(ease.spectrum.totals == 0, _NEVER)

    @torch.no_grad()
    def explain(self, index: Index, groups: Groups, items: np.ndarray) -> Explanation:
        profiles = Profiles.of_members(index, groups, self.scale)
        pulls = self._filter(index).contributions(self.histories(profiles), items)
        reasons = [
            closest(index, groups, profiles, own) or wording.NOTHING_KNOWN for own in pulls.T
        ]
        return Explanation([{"ease": float(total)} for total in pulls.sum(0)], reasons=reasons)
