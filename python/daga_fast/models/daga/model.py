"""DAGA as a recommender: Algorithm 1's three phases, and scoring."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ...data import Dataset, Groups, Index
from ...ops import group_pool
from ...optim import RowRMSprop, adam
from ..base import Job, Model, Phase, grown
from ..scores import ComputedScores, LinearScores, row_blocks
from .batches import MAX_MEMBERS, Examples
from .losses import Losses, SampledLosses
from .network import DAGA
from .settings import DagaSettings


class _NetworkAlone(NamedTuple):
    """DAGA's own scores, whatever a subclass adds to them."""

    model: "DagaModel"

    def scores(self, index: Index, groups: Groups) -> LinearScores:
        return DagaModel.scores(self.model, index, groups)


class DagaModel(Model):
    def __init__(self, data: Dataset, settings: DagaSettings) -> None:
        super().__init__(data, settings)
        self.network = DAGA(len(data.items), settings)

    @classmethod
    def size(cls, data: Dataset, settings: DagaSettings) -> int:
        return (len(data.items) * (3 - settings.shared_items) + 8 * settings.width) * settings.width

    def optimizers(self) -> list[torch.optim.Optimizer]:
        net, rate = self.network, self.settings.learning_rate
        if not self.settings.sampled_items:
            return [adam(net.parameters(), rate)]
        tables = [net.history, *net.item_tables.parameters()]
        rest = [p for p in net.parameters() if all(p is not table for table in tables)]
        return [adam(rest, rate), RowRMSprop(tables, rate)]

    def phases(self, job: Job) -> list[Phase]:
        s, examples = self.settings, Examples(job.index, self.settings, job.new_items_only)
        losses = (SampledLosses if s.sampled_items else Losses)(self.network, examples)
        static = self.device.type == "cuda" and not s.sampled_items
        phase = partial(Phase, optimizers=self.optimizers, static=static)
        users = partial(examples.user_batches, device=self.device)
        groups = partial(examples.batches, device=self.device, padded=static)
        has_users, has_groups = (
            bool(examples.user_batch),
            bool(examples.user_batch and examples.group_batch),
        )
        return [
            phase("pre-training", s.pretrain_epochs * has_users, users, losses.pretraining),
            phase("fine-tuning", s.finetune_epochs * has_groups, groups, losses.finetuning),
            phase(
                "primary",
                s.epochs * has_groups,
                groups,
                losses.primary,
                validate=lambda: job.validate(_NetworkAlone(self)),
                patience=s.patience,
                start=self.network.copy_user_predictor,
                anneal=s.anneal,
            ),
        ]

    def _bags(self, index: Index, groups: Groups) -> tuple[Tensor, Tensor]:
        groups = groups.thinned(MAX_MEMBERS)
        histories, rows = index.member_histories(groups)
        bags = self.network.bags(*histories.on(self.device), self.tensor(rows))
        return bags, self.tensor(groups.members.offsets)

    def scores(self, index: Index, groups: Groups) -> Any:
        table: Any = self.network.item_tables[-1]
        x = self.network.group_vectors(*self._bags(index, groups))
        return LinearScores(x, table.weight, table.bias)

    def member_weights(self, index: Index, groups: Groups) -> np.ndarray | None:
        if self.network.query is None or groups.members.sizes.max() > MAX_MEMBERS:
            return None
        bags, offsets = self._bags(index, groups)
        members = self.network.encode(bags, offsets)
        return self.network.pool(members, offsets, return_weights=True)[1].cpu().numpy()

    def grow(self, data: Dataset) -> None:
        """A new item says nothing about a user, and ranks with the least likely."""
        net, items = self.network, len(data.items)
        net.history = nn.Parameter(grown(net.history, items))
        table: Any
        for table in net.item_tables:
            table.weight = nn.Parameter(grown(table.weight, items))
            table.bias = nn.Parameter(grown(table.bias, items, table.bias.min().item()))


class Average(DagaModel):
    """The mean of the members' own probabilities, from DAGA's pre-training phase alone."""

    mode, sign = "mean", 1

    def phases(self, job: Job) -> list[Phase]:
        pretraining = super().phases(job)[0]
        return [
            replace(
                pretraining, validate=lambda: job.validate(self), patience=self.settings.patience
            )
        ]

    def scores(self, index: Index, groups: Groups) -> ComputedScores:
        net, (bags, offsets) = self.network, self._bags(index, groups)
        x = net.user_predictor(net.attend(bags, None))

        def dense(rows: slice) -> Tensor:
            own = offsets[rows.start : rows.stop + 1]
            first, sizes = int(own[0]), own.diff()[:, None]
            total = x.new_full((len(sizes), index.items), 0 if self.mode == "mean" else -torch.inf)
            for block in row_blocks(int(own[-1]) - first, index.items):
                members = x[first + block.start : first + block.stop]
                chances = self.sign * net.item_tables[0](members).softmax(1)
                inside = (own - first - block.start).clamp(0, len(members))
                pooled = group_pool(chances[:, None], inside, mode=self.mode)[:, 0]
                counts = inside.diff()[:, None]
                if self.mode == "mean":
                    total += pooled * counts / sizes.clamp(min=1)
                else:
                    total = torch.where(counts > 0, total.maximum(pooled), total)
            return (self.sign * total).masked_fill(sizes == 0, 0)

        return ComputedScores(dense, len(groups), index.items)

    def member_weights(self, index: Index, groups: Groups) -> None:
        return None


class MostPleasure(Average):
    """The highest of the members' own probabilities."""

    mode = "max"


class LeastMisery(Average):
    """The lowest of the members' own probabilities."""

    mode, sign = "max", -1
