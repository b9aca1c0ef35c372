"""AGREE (Cao et al., SIGIR 2018)."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn import functional as F

from ... import ops
from ...data import Dataset, Groups, Index, Lists
from ...optim import adam
from ...settings import Amount, Count, Size
from ..daga.batches import MAX_MEMBERS
from ..interfaces import Explanation, Ranker
from ..phases import MIN_STEPS, Descent, Job, shuffled
from ..scores import ComputedScores, row_blocks
from .shared import extended, row_groups, with_new_items

EMBEDDING_SPREAD = 0.1  # the standard deviation of a user's or an item's first values
_RATE_OF_ONE_STEP = 0.11  # `auto` divides it by the root of an epoch's steps, as noise adds up so


@dataclass(frozen=True)
class AgreeSettings:
    """docs/rivals.md describes each."""

    width: Size = 32
    attention_width: Size = 16
    hidden_width: Size = 16
    negatives: Size = 5
    penalty: Amount = 6.0
    batch_size: Size = 128
    user_batch_size: Count = 2048
    learning_rate: Amount | Literal["auto"] = "auto"
    epochs: Count = 12
    patience: Count = 4
    max_steps: Count = 0


class Batch(NamedTuple):
    """Visits. In each row of items the first was visited, and the others are drawn at random."""

    groups: Tensor  # [visits]
    members: Tensor  # packed by `offsets`
    offsets: Tensor  # [visits + 1]
    group_items: Tensor  # [visits, 1 + negatives]
    users: Tensor  # [individual visits]
    user_items: Tensor  # [individual visits, 1 + negatives]


class Agree(Ranker):
    """Weighs the members anew for each item, adds the group's own embedding, and scores the pair
    with a small network that individual visits train too."""

    trained_users: Tensor

    def __init__(self, data: Dataset, settings: AgreeSettings) -> None:
        super().__init__(data, settings)
        width, hidden = settings.width, settings.hidden_width
        self.users = nn.Parameter(torch.randn(len(data.users), width) * EMBEDDING_SPREAD)
        self.items = nn.Parameter(torch.randn(len(data.items), width) * EMBEDDING_SPREAD)
        # It stays zero for a group with no training visit.
        self.groups = nn.Parameter(torch.zeros(len(data.groups), width))
        self.register_buffer("trained_users", torch.zeros(len(data.users), dtype=torch.bool))
        self.member_keys = nn.Linear(width, settings.attention_width, bias=False)
        self.item_keys = nn.Linear(width, settings.attention_width)
        self.attention = nn.Linear(settings.attention_width, 1, bias=False)
        # One layer on [g ⊙ v, g, v] in three parts, so that nothing is concatenated.
        self.from_product = nn.Linear(width, hidden, bias=False)
        self.from_chooser = nn.Linear(width, hidden, bias=False)
        self.from_item = nn.Linear(width, hidden)
        self.output = nn.Linear(hidden, 1, bias=False)
        with torch.no_grad():  # so that the score starts near g · v, which learns soonest
            self.from_product.weight += self.output.weight.T.sign()

    @classmethod
    def training_bytes(cls, data: Dataset, settings: AgreeSettings) -> int:
        s = settings
        rows = len(data.users) + len(data.items) + len(data.groups)
        # The weights, their gradients, Adam's two moments and the best epoch's copy.
        return 4 * 5 * (rows + 2 * s.attention_width + 3 * s.hidden_width) * s.width

    def influence(self, members: Tensor, item_keys: Tensor) -> Tensor:
        """o(j, t), [members, items], from [members, width] and [members or 1, items, keys]."""
        return self.attention((self.member_keys(members)[:, None] + item_keys).relu_())[..., 0]

    def liking(self, choosers: Tensor, items: Tensor, item_terms: Tensor) -> Tensor:
        """The score of a group's or a user's embedding with an item's. The shapes broadcast."""
        hidden = self.from_product(choosers * items) + self.from_chooser(choosers) + item_terms
        return self.output(hidden.relu_())[..., 0]

    def group_likings(self, batch: Batch) -> Tensor:
        """[visits, 1 + negatives]"""
        members, items = _rows(self.users, batch.members), _rows(self.items, batch.group_items)
        visit = row_groups(batch.offsets, len(members))
        influence = self.influence(members, _rows(self.item_keys(items), visit))
        # Each item is one of the pool's factors. The query picks the influence, in the last column.
        candidates, width = items.shape[1:]
        rows = torch.cat([members[:, None].expand(-1, candidates, -1), influence[..., None]], 2)
        query = F.pad(rows.new_ones(candidates, 1), (width, 0))
        pooled = ops.group_pool(rows, batch.offsets, query)[..., :width]
        choosers = pooled + _rows(self.groups, batch.groups)[:, None]
        return self.liking(choosers, items, self.from_item(items))

    def loss(self, batch: Batch, *, penalty: float) -> Tensor:
        loss = _pairwise_regression(self.group_likings(batch))
        if len(batch.users):
            users, items = _rows(self.users, batch.users), _rows(self.items, batch.user_items)
            likings = self.liking(users[:, None], items, self.from_item(items))
            loss = loss + _pairwise_regression(likings)
        # By the mean over all embeddings, since each one's share of the visits shrinks alike.
        tables = self.users, self.items, self.groups
        squares = sum(table.square().sum() for table in tables) / sum(map(len, tables))
        return loss + penalty * squares

    def phases(self, job: Job) -> list[Descent]:
        s, visits = self.settings, Visits(job.index, self.settings)
        auto_rate = _RATE_OF_ONE_STEP / visits.steps**0.5
        rate = auto_rate if s.learning_rate == "auto" else s.learning_rate
        return [
            Descent(
                "joint training",
                s.epochs if len(visits.groups) else 0,
                partial(visits.batches, device=self.device),
                partial(self.loss, penalty=s.penalty / visits.steps),
                optimizers=lambda: [adam(self.parameters(), rate)],
                validate=lambda: job.validate(self),
                patience=s.patience,
                start=lambda: self._mark_trained(visits.people()),
                anneal=True,
            )
        ]

    def _mark_trained(self, users: np.ndarray) -> None:
        self.trained_users[self.tensor(users)] = True

    def _members(self, index: Index, groups: Groups) -> Tensor:
        """Each member's embedding. Someone whom training never saw gets the mean of those users
        who share their items, each counted once for every shared item."""
        users = groups.members.items
        trained = self.trained_users.cpu().numpy()
        unseen = np.flatnonzero((users < 0) | ~trained[users.clip(min=0)])
        members = self.users[self.tensor(users.clip(min=0))]
        if len(unseen):
            had = index.member_histories(groups).take(unseen).with_values(None)
            alike = Lists.of_matrix(had.matrix(index.items) @ index.cached(_visitors))
            alike = alike.keep(trained[alike.items])
            shares = alike.values / np.bincount(alike.owners(), alike.values)[alike.owners()]
            members[self.tensor(unseen)] = F.embedding_bag(
                self.tensor(alike.items),
                self.users,
                self.tensor(alike.offsets[:-1]),
                mode="sum",
                per_sample_weights=self.tensor(shares.astype(np.float32)),
            )
        return members

    def scores(self, index: Index, groups: Groups) -> ComputedScores:
        groups = groups.thinned(MAX_MEMBERS)
        members, offsets = self._members(index, groups), groups.members.offsets.tolist()
        own = self.groups[self.tensor(groups.ids)] * self.tensor(groups.ids >= 0)[:, None]
        keys, terms = self.item_keys(self.items), self.from_item(self.items)

        def dense(rows: slice) -> Tensor:
            scores = members.new_empty(len(own[rows]), index.items)
            spans = pairwise(offsets[rows.start : rows.stop + 1])
            for row, embedding, (first, end) in zip(scores, own[rows], spans, strict=True):
                people = members[first:end]
                for block in row_blocks(index.items, max(len(people), 1) * keys.shape[1]):
                    weights = self.influence(people, keys[None, block]).softmax(0)
                    choosers = torch.addmm(embedding, weights.T, people)
                    row[block] = self.liking(choosers, self.items[block], terms[block])
            return scores

        return ComputedScores(dense, len(groups), index.items)

    def explain(self, index: Index, groups: Groups, items: np.ndarray) -> Explanation:
        """A member's weight is their mean over `items`."""
        explanation = super().explain(index, groups, items)
        if len(items) and 0 < groups.members.sizes.max() <= MAX_MEMBERS:
            keys = self.item_keys(self.items[self.tensor(items)])
            weights = self.influence(self._members(index, groups), keys[None]).softmax(0)
            explanation.member_weights = weights.mean(1, keepdim=True).cpu().numpy()
        return explanation

    def adapt(self, index: Index) -> None:
        self.items = with_new_items(self.items, index)
        self.users = extended(self.users, len(index.user_ids))
        self.groups = extended(self.groups, len(index.group_ids))
        self.trained_users = extended(self.trained_users, len(index.user_ids)).data
        lost_users, lost_groups = (
            self.tensor(np.flatnonzero(ids.names == ""))
            for ids in (index.user_ids, index.group_ids)
        )
        self.users[lost_users], self.trained_users[lost_users] = 0, False
        self.groups[lost_groups] = 0


class Visits:
    """The distinct visits of groups and of users, and an epoch of batches over them."""

    def __init__(self, index: Index, settings: AgreeSettings) -> None:
        self.settings, self.catalog = settings, index.items
        self.members = index.data.members.thinned(MAX_MEMBERS)
        self.groups, self.group_items = index.visits.owners(), index.visits.items
        self.users, self.user_items = index.histories.owners(), index.histories.items
        steps = max(-(-len(self.groups) // settings.batch_size), MIN_STEPS)
        self.steps = min(steps, settings.max_steps or steps)  # in an epoch

    def people(self) -> np.ndarray:
        """The users whom the batches may name."""
        members = self.members.take(np.unique(self.groups)).items
        return np.union1d(members, self.users) if self.settings.user_batch_size else members

    def batches(self, rng: np.random.Generator, device: torch.device) -> list[Batch]:
        s, steps = self.settings, self.steps

        def draw(count: int, size: int) -> np.ndarray:
            if not (size := min(size, count)):
                return np.zeros((steps, 0), np.int64)
            return shuffled(count, size, steps, rng)

        def with_negatives(items: np.ndarray) -> np.ndarray:
            return np.column_stack(
                [items, rng.integers(self.catalog, size=(len(items), s.negatives))]
            )

        def batch(together: np.ndarray, alone: np.ndarray) -> Batch:
            members = self.members.take(self.groups[together])
            arrays = (
                self.groups[together],
                members.items,
                members.offsets,
                with_negatives(self.group_items[together]),
                self.users[alone],
                with_negatives(self.user_items[alone]),
            )
            return Batch(*(torch.from_numpy(array).to(device) for array in arrays))

        together = draw(len(self.groups), s.batch_size)
        return list(map(batch, together, draw(len(self.users), s.user_batch_size)))


def _rows(table: Tensor, ids: Tensor) -> Tensor:
    """`table[ids]`, with a quicker gradient."""
    return table.index_select(0, ids.flatten()).unflatten(0, ids.shape)


def _pairwise_regression(likings: Tensor) -> Tensor:
    """The visited item, which is the first, should lead each other one by exactly 1."""
    return (likings[:, :1] - likings[:, 1:] - 1).square().mean()


def _visitors(index: Index) -> csr_array:
    """[items, users]"""
    return index.histories.with_values(None).matrix(index.items).T.tocsr()
