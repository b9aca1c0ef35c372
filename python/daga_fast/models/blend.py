"""daga-plus: the counts, with as much of DAGA as validation asks for."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..data import Dataset, Groups, Index
from .counts.ranker import Counts, CountsSettings
from .daga.model import DagaModel
from .daga.settings import DagaSettings
from .interfaces import Explanation, Ranker
from .phases import Fit, Job, Phase
from .scores import LinearScores

_WEIGHTS = (0.0, 0.05, 0.1, 0.2, 0.4, 0.8)  # tried for DAGA's logits


@dataclass(frozen=True)
class BlendSettings(CountsSettings, DagaSettings):
    pass


class Blend(Ranker):
    """score = the counts' score + weight * DAGA's logit.

    DAGA has memorised its training groups, so the weight is chosen on validation groups.
    """

    score_kind = "logit"
    weight: Tensor

    def __init__(self, data: Dataset, settings: BlendSettings) -> None:
        super().__init__(data, settings)
        self.daga = DagaModel(data, settings)
        self.counts = Counts(data, settings)
        self.register_buffer("weight", torch.zeros(()))

    @classmethod
    def training_bytes(cls, data: Dataset, settings: BlendSettings) -> int:
        return DagaModel.training_bytes(data, settings)

    def phases(self, job: Job) -> Iterator[Phase]:
        yield from self.daga.phases(job)
        yield from self.counts.phases(job)
        yield Fit("blend", lambda: self._choose_weight(job))

    def _choose_weight(self, job: Job) -> None:
        results = []
        for weight in _WEIGHTS:
            self.weight.fill_(weight)
            results.append(job.validate(self) or 0.0)
        self.weight.fill_(_WEIGHTS[int(np.argmax(results))])

    def scores(self, index: Index, groups: Groups) -> LinearScores:
        counted, weight = self.counts.scores(index, groups), float(self.weight)
        if not weight:
            return counted
        daga = self.daga.scores(index, groups)
        bias = counted.bias + weight * daga.bias
        return LinearScores(
            daga.x * weight, daga.table, bias, counted.boosts, daga.table.norm(dim=1)
        )

    def explain(self, index: Index, groups: Groups, items: np.ndarray) -> Explanation:
        return Explanation(
            self.counts.explain(index, groups, items).evidence,
            self.daga.explain(index, groups, items).member_weights,
        )

    def adapt(self, index: Index) -> None:
        self.daga.adapt(index)
