"""What a model is: a `Ranker`, which learns from visits, or a `Rater`, which learns ratings."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from torch import Tensor, nn

from ..data import Dataset, Groups, Index, Lists
from ..data.rows import Rows
from .phases import Job, Phase
from .scores import Scores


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

    @abstractmethod
    def scores(self, index: Index, groups: Groups) -> Scores:
        """Each group's score for every item, from what `index` knows."""

    def explain(self, index: Index, groups: Groups, items: np.ndarray) -> Explanation:
        """For one group."""
        return Explanation([{} for _ in items])

    def refitted(self, index: Index) -> Self:
        """A model whose closed-form parts are solved on all that `index` knows. This one stays."""
        return self

    def adapt(self, index: Index) -> None:
        """Follows data that has gained items or lost users. A lost user's id is empty."""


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

    @abstractmethod
    def excluded(self, index: Index, groups: Groups) -> Lists:
        """The items that each group is never recommended, such as those that it has rated."""
