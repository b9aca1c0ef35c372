"""What a model is: a `Ranker`, which learns from visits, or a `Rater`, which learns ratings."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from torch import Tensor, nn

from ..data import Dataset, Groups, Index, Lists
from ..data.rows import Rows
from ..errors import InputError
from .id_tables import IdKind, follow_ids
from .phases import Job, Phase
from .scores import ComputedScores, Scores


@dataclass(frozen=True)
class NoSettings:
    pass


@dataclass
class Explanation:
    """Why one group gets some items."""

    evidence: list[dict[str, float]]  # for each item
    member_weights: np.ndarray | None = None  # [members, factors], if the model weighs members
    effects: list[dict[str, float]] | None = None  # how far each kind of evidence moved the score
    reasons: list[str] | None = None  # a sentence for each item, if the model words its own


class Model(nn.Module, ABC):
    """What both kinds of model share. All that is learned lives in parameters and buffers."""

    learns_from: ClassVar[tuple[str, ...]]  # tables of events, any of which will do
    score_kind: ClassVar[Literal["logit", "chance", "plain"]] = "plain"
    # The strategy that `scores` computes, if the model knows individuals alone.
    own_strategy: ClassVar[str | None] = None
    situations: frozenset[str] = frozenset()  # which of a request's "context" and "near" it uses
    batch_groups: ClassVar[int] = 1024  # scored at a time
    Settings: ClassVar[type] = NoSettings  # of a user's own model: a dataclass with defaults
    # The weights that have a row for each id, by their names in the state dict.
    id_tables: ClassVar[Mapping[str, IdKind]] = {}

    def __init__(self, data: Dataset, settings: Any) -> None:
        super().__init__()
        self.settings = settings
        self.register_buffer("_anchor", torch.zeros(0), persistent=False)

    @property
    def device(self) -> torch.device:
        return self._buffers["_anchor"].device  # type: ignore[union-attr]

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    @classmethod
    def training_bytes(cls, data: Dataset, settings: Any) -> int:
        """About how much memory the weights need in training, if that can be too much."""
        return 0

    def phases(self, job: Job) -> Iterable[Phase]:
        """What the trainer runs, in order. A generator sees what its earlier phases have done."""
        return ()

    def forward(self, index: Index, groups: Groups) -> Tensor:
        """[groups, items]: the scores as a plain tensor. A model defines this or `scores`."""
        raise NotImplementedError

    def scores(self, index: Index, groups: Groups) -> Scores:
        """Each group's score for every item, from what `index` knows."""
        name = type(self).__name__
        if "users" in self.id_tables.values() and (groups.members.items < 0).any():
            raise InputError(f"{name} has weights for each user, so it cannot serve newcomers")

        @torch.no_grad()
        def dense(rows: slice) -> Tensor:
            some = groups.take(np.arange(len(groups))[rows])
            scores, shape = torch.as_tensor(self(index, some)), [len(some), index.items]
            if list(scores.shape) != shape:
                raise InputError(
                    f"{name}.forward gave the shape {list(scores.shape)}, not [groups, items] = "
                    f"{shape}; weights with a row for each item belong in id_tables"
                )
            # A copy, as callers write to it.
            return torch.empty(shape, dtype=torch.float32, device=self.device).copy_(scores)

        return ComputedScores(dense, len(groups), index.items)

    def explain(self, index: Index, groups: Groups, items: np.ndarray) -> Explanation:
        """For one group."""
        return Explanation([{} for _ in items])

    def refitted(self, index: Index) -> Self:
        """A model whose closed-form parts are solved on all that `index` knows. This one stays."""
        return self

    def adapt(self, index: Index) -> None:
        """Follows data that has gained items or lost users. A lost user's id is empty."""
        follow_ids(self, self.id_tables, index)


class Ranker(Model):
    """Learns from visits which item a group chooses."""

    learns_from: ClassVar[tuple[str, ...]] = ("group_items",)


class Rater(Model):
    """Learns from ratings how much a group likes an item."""

    learns_from: ClassVar[tuple[str, ...]] = ("group_ratings",)
    situations = frozenset({"context"})
    batch_groups = 256

    @abstractmethod
    def predict(self, index: Index, rows: Rows) -> np.ndarray:
        """Each row's rating."""

    def forward(self, index: Index, groups: Groups) -> Tensor:
        """Each item's predicted rating, with no criterion known."""
        group, item = np.divmod(np.arange(len(groups) * index.items), index.items)
        contexts = groups.contexts
        if contexts is None:
            contexts = np.full((len(groups), len(index.contexts)), -1)
        criteria = np.full((len(item), len(index.data.criteria)), np.nan, np.float32)
        ratings = self.predict(index, Rows(groups, group, item, contexts[group], criteria))
        return torch.as_tensor(ratings).reshape(len(groups), index.items)

    def excluded(self, index: Index, groups: Groups) -> Lists:
        """The items that each group is never recommended, such as those that it has rated."""
        return index.rated.take(groups.ids)
