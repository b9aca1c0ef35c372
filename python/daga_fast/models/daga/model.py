"""DAGA as a recommender."""

from dataclasses import replace
from typing import Any

import numpy as np

from ...data import Dataset, Groups, Index
from ..interfaces import Explanation, Ranker
from ..phases import Descent, Job
from ..scores import LinearScores
from .batches import MAX_MEMBERS
from .network import DAGA
from .settings import DagaSettings
from .tables import grow_tables, member_bags, training_bytes
from .training import algorithm_1


class DagaModel(Ranker):
    score_kind = "logit"

    def __init__(self, data: Dataset, settings: DagaSettings) -> None:
        super().__init__(data, settings)
        self.network = DAGA(len(data.items), settings)

    @classmethod
    def training_bytes(cls, data: Dataset, settings: DagaSettings) -> int:
        return training_bytes(len(data.items), settings)

    def phases(self, job: Job) -> list[Descent]:
        pretraining, finetuning, primary = algorithm_1(self.network, job)
        patience = self.settings.patience
        validated = replace(primary, validate=lambda: job.validate(self), patience=patience)
        return [pretraining, finetuning, validated]

    def scores(self, index: Index, groups: Groups) -> LinearScores:
        table: Any = self.network.item_tables[-1]
        x = self.network.group_vectors(*member_bags(self.network, index, groups))
        return LinearScores(x, table.weight, table.bias)

    def explain(self, index: Index, groups: Groups, items: np.ndarray) -> Explanation:
        explanation = super().explain(index, groups, items)
        if self.network.query is not None and 0 < groups.members.sizes.max() <= MAX_MEMBERS:
            bags, offsets = member_bags(self.network, index, groups)
            members = self.network.encode(bags, offsets)
            _, weights = self.network.pool(members, offsets, return_weights=True)
            explanation.member_weights = weights.cpu().numpy()
        return explanation

    def adapt(self, index: Index) -> None:
        grow_tables(self.network, index.items)
