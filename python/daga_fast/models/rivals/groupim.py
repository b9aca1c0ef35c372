"""GroupIM (Sankar et al., SIGIR 2020), with its attention aggregator."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ... import ops
from ...data import Dataset, Groups, Index, Lists
from ...optim import adam
from ...settings import Amount, Count, Share, Size
from ..daga.batches import MAX_MEMBERS, Examples
from ..daga.settings import DagaSettings
from ..interfaces import Explanation, Ranker
from ..phases import Descent, Job
from ..scores import LinearScores
from .shared import extended, glorot, row_groups, with_new_items

BIASED_SHARE = 0.5  # the paper's η: the negatives that have had one of the group's items


@dataclass(frozen=True)
class GroupIMSettings:
    """docs/rivals.md describes each."""

    width: Size = 64
    input_dropout: Share = 0.4
    negatives: Count = 5
    member_weight: Amount = 0.1
    batch_size: Size = 256
    learning_rate: Amount = 0.02
    pretrain_epochs: Count = 10
    epochs: Count = 10
    patience: Count = 3
    max_steps: Count = 0


class GroupIM(Ranker):
    """Encodes each member's history, pools the members by attention, and predicts a softmax."""

    score_kind = "logit"

    def __init__(self, data: Dataset, settings: GroupIMSettings) -> None:
        super().__init__(data, settings)
        items, width = len(data.items), settings.width
        self.history, self.history_bias = glorot(items, width), nn.Parameter(torch.zeros(width))
        self.encoder, self.encoder_bias = glorot(width, width), nn.Parameter(torch.zeros(width))
        self.aggregator = glorot(width, width)
        self.query = nn.Parameter(torch.zeros(1, width))
        self.discriminator = glorot(width, width)
        self.item_table = glorot(items, width)

    @classmethod
    def training_bytes(cls, data: Dataset, settings: GroupIMSettings) -> int:
        # The weights, their gradients, Adam's two moments and the best epoch's copy.
        return 4 * 5 * (2 * len(data.items) + 3 * settings.width) * settings.width

    def encode(self, items: Tensor, offsets: Tensor, people: Tensor, **hiding: Any) -> Tensor:
        """e_u, [people, width], from histories as `ops.history_bag` takes them."""
        rate = self.settings.input_dropout * self.training
        bags = ops.history_bag(self.history, items, offsets, people, dropout=rate, **hiding)
        return ops.dense_block(bags, self.encoder, self.encoder_bias, self.history_bias)

    def pool(self, members: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        """e_g, [groups, width], and each member's weight in it, [members, 1]."""
        projected = F.linear(members, self.aggregator)[:, None]
        groups, weights = ops.group_pool(projected, offsets, self.query, return_weights=True)
        return groups[:, 0], weights

    def phases(self, job: Job) -> Iterator[Descent]:
        s, static = self.settings, self.device.type == "cuda"
        layout = DagaSettings(batch_size=s.batch_size, max_steps=s.max_steps)
        examples = Examples(job.index, layout, job.new_items_only)
        if not examples.user_batch:
            return
        losses = Losses(self, examples)
        phase = partial(
            Descent, optimizers=lambda: [adam(self.parameters(), s.learning_rate)], static=static
        )
        users = partial(examples.user_batches, device=self.device)
        yield phase("pre-training", s.pretrain_epochs, users, losses.pretraining)
        yield phase(
            "primary",
            s.epochs if examples.group_batch else 0,
            partial(examples.batches, device=self.device, padded=static),
            losses.primary,
            validate=lambda: job.validate(self),
            patience=s.patience,
            anneal=True,
        )

    def _pooled(self, index: Index, groups: Groups) -> tuple[Tensor, Tensor]:
        groups = groups.thinned(MAX_MEMBERS)
        histories = index.member_histories(groups)
        people = torch.arange(len(histories), device=self.device)
        members = self.encode(*histories.on(self.device), people)
        return self.pool(members, self.tensor(groups.members.offsets))

    def scores(self, index: Index, groups: Groups) -> LinearScores:
        vectors, _ = self._pooled(index, groups)
        return LinearScores(vectors, self.item_table, vectors.new_zeros(index.items))

    def explain(self, index: Index, groups: Groups, items: np.ndarray) -> Explanation:
        explanation = super().explain(index, groups, items)
        if 0 < groups.members.sizes.max() <= MAX_MEMBERS:
            _, weights = self._pooled(index, groups)
            explanation.member_weights = weights.cpu().numpy()
        return explanation

    def adapt(self, index: Index) -> None:
        if index.items > len(self.history):
            self.history = extended(self.history, index.items)
            self.item_table = with_new_items(self.item_table, index)


class Losses:
    """The paper's objectives on DAGA's batches."""

    def __init__(self, model: GroupIM, examples: Examples) -> None:
        self.model, self.examples = model, examples
        histories, shape = examples.histories, (len(model.history), len(examples.histories))
        self.histories = histories.on(model.device)
        self.targets = examples.targets.on(model.device)
        self.sources = None if examples.sources is None else model.tensor(examples.sources)
        # Who has had each item. The list after the last item's holds every user with a history.
        visitors = Lists.of_pairs(histories.items, histories.owners(), shape)
        everyone = Lists(examples.users, np.array([0, len(examples.users)]))
        self.visitors = Lists.joined([visitors, everyone]).on(model.device)

    def pretraining(self, users: Tensor) -> Tensor:
        """L_U"""
        x = self.model.encode(*self.histories, users)
        table = self.model.item_table
        return ops.catalog_cross_entropy(x, table, None, *self.targets, rows=users).mean()

    def primary(self, packed: Tensor) -> Tensor:
        """L_G + λ L_UG + L_MI, on the batch's groups. Its solo users have no part in it."""
        model, batch, solo_rows = self.model, self.examples.unpack(packed), self.examples.user_batch
        people, hidden, lists = (t[solo_rows:] for t in (batch.people, batch.hidden, batch.targets))
        offsets, strangers = batch.group_offsets, self.strangers(lists)
        hiding = {}
        if self.sources is not None:
            nothing_hidden = F.pad(hidden, (0, strangers.numel()), value=-1)
            hiding = {"sources": self.sources, "hidden": nothing_hidden}
        rows = model.encode(*self.histories, torch.cat([people, strangers.flatten()]), **hiding)
        members, others = rows.split([len(people), strangers.numel()])
        groups, _ = model.pool(members, offsets)
        group, sizes, real = row_groups(offsets, len(people)), offsets.diff(), people >= 0

        projected = F.linear(groups, model.discriminator)
        inside = (members * projected.index_select(0, group)).sum(1)
        outside = (others.view(*strangers.shape, groups.shape[1]) * projected[:, None]).sum(2)
        samples = sizes + strangers.shape[1]
        mutual = (F.softplus(-inside) * real / samples[group]).sum()
        mutual = mutual + (F.softplus(outside).sum(1) / samples).sum()

        # A cross-entropy is log Z less e_g times the mean of the targets' rows. So a member's
        # differs from the group's by one product, and one softmax serves them all.
        own = ops.catalog_cross_entropy(groups, model.item_table, None, *self.targets, rows=lists)
        means, lengths = self.mean_rows(torch.cat([lists, people]))
        group_means, member_means = means.split([len(lists), len(people)])
        log_partitions = own + (groups * group_means).sum(1)
        theirs = log_partitions[group] - (groups.index_select(0, group) * member_means).sum(1)
        weights = inside.detach().sigmoid() * (lengths[len(lists) :] > 0) / sizes[group]
        return (own.sum() + model.settings.member_weight * theirs.dot(weights) + mutual) / len(own)

    def mean_rows(self, lists: Tensor) -> tuple[Tensor, Tensor]:
        """The mean of the item table's rows over each list of targets, and the lists' lengths."""
        items, offsets = self.targets
        lengths = offsets[lists + 1] - offsets[lists.clamp(min=0)]
        bags = ops.history_bag(self.model.item_table, items, offsets, lists)
        return bags * lengths.clamp(min=1).rsqrt()[:, None], lengths

    def strangers(self, lists: Tensor) -> Tensor:
        """The discriminator's negatives, [groups, negatives]: a user who has had one of the
        group's items, or any user."""
        item = _draw(*self.targets, lists[:, None].expand(-1, self.model.settings.negatives))
        visitors, offsets = self.visitors
        biased = torch.rand(item.shape, device=item.device) < BIASED_SHARE
        biased &= offsets[item + 1] > offsets[item]
        return _draw(visitors, offsets, torch.where(biased, item, len(offsets) - 2))


def _draw(items: Tensor, offsets: Tensor, lists: Tensor) -> Tensor:
    """A random entry of each of `lists`, none of which is empty."""
    starts = offsets[lists]
    numbers = torch.randint(1 << 62, lists.shape, device=lists.device)
    return items[starts + numbers % (offsets[lists + 1] - starts)]
