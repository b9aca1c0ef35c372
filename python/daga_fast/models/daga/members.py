"""Baselines that combine the members' own probabilities, from DAGA's pre-training alone."""

from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor

from ...data import Dataset, Groups, Index
from ...ops import group_pool
from ..interfaces import Ranker
from ..phases import Job, Phase
from ..scores import ComputedScores, row_blocks
from .network import DAGA
from .settings import DagaSettings
from .tables import grow_tables, member_bags, training_bytes
from .training import algorithm_1


class _CombinedMembers(Ranker):
    score_kind = "chance"
    pooling: ClassVar[str]  # as `group_pool` names it
    sign: ClassVar[int] = 1  # -1 turns the maximum into the minimum

    def __init__(self, data: Dataset, settings: DagaSettings) -> None:
        super().__init__(data, settings)
        self.network = DAGA(len(data.items), settings)

    @classmethod
    def training_bytes(cls, data: Dataset, settings: DagaSettings) -> int:
        return training_bytes(len(data.items), settings)

    def phases(self, job: Job) -> list[Phase]:
        pretraining = algorithm_1(self.network, job).pretraining
        patience = self.settings.patience
        return [replace(pretraining, validate=lambda: job.validate(self), patience=patience)]

    def scores(self, index: Index, groups: Groups) -> ComputedScores:
        net, averages = self.network, self.pooling == "mean"
        bags, offsets = member_bags(net, index, groups)
        x = net.user_predictor(net.attend_alone(bags))

        def dense(rows: slice) -> Tensor:
            own = offsets[rows.start : rows.stop + 1]
            first, sizes = int(own[0]), own.diff()[:, None]
            total = x.new_full((len(sizes), index.items), 0 if averages else -torch.inf)
            for block in row_blocks(int(own[-1]) - first, index.items):
                members = x[first + block.start : first + block.stop]
                chances = self.sign * net.item_tables[0](members).softmax(1)
                inside = (own - first - block.start).clamp(0, len(members))
                pooled = group_pool(chances[:, None], inside, mode=self.pooling)[:, 0]
                counts = inside.diff()[:, None]
                if averages:
                    total += pooled * counts / sizes.clamp(min=1)
                else:
                    total = torch.where(counts > 0, total.maximum(pooled), total)
            return (self.sign * total).masked_fill(sizes == 0, 0)

        return ComputedScores(dense, len(groups), index.items)

    def adapt(self, index: Index) -> None:
        grow_tables(self.network, index.items)


class Average(_CombinedMembers):
    """The mean of the members' own probabilities."""

    own_strategy = "average"
    pooling = "mean"


class MostPleasure(_CombinedMembers):
    """The highest of the members' own probabilities."""

    own_strategy = "most-pleasure"
    pooling = "max"


class LeastMisery(_CombinedMembers):
    """The lowest of the members' own probabilities."""

    own_strategy = "least-misery"
    pooling, sign = "max", -1
