"""What a model gives the trainer and the recommender."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from ..data import Dataset, Groups, Index, Lists
from .scores import Scores

MIN_STEPS = 8  # in an epoch, so that small data gets enough of them


@dataclass
class Phase:
    """One stretch of training."""

    name: str
    epochs: int
    batches: Callable[[np.random.Generator], Sequence[Any]]  # an epoch's, drawn from this alone
    loss: Callable[[Any], Tensor]
    optimizers: Callable[[], list[torch.optim.Optimizer]]
    validate: Callable[[], float | None] | None = None  # higher is better; the best epoch is kept
    patience: int = 0  # epochs without a new best before stopping; 0 never stops
    start: Callable[[], None] | None = None
    finish: Callable[[], None] | None = None
    anneal: bool = False  # the learning rate falls linearly, epoch by epoch
    static: bool = False  # batches are tensors and the loss has no host work: a GPU replays it


@dataclass
class Job:
    """What a model trains on."""

    index: Index  # of the training events
    validate: Callable[[Any], float | None]  # of a model; None with nothing to validate on
    new_items_only: bool = False


@dataclass(frozen=True)
class NoSettings:
    pass


class Model(nn.Module):
    rates: ClassVar[bool] = False  # whether it learns from ratings, not interactions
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
    def size(cls, data: Dataset, settings: Any) -> int:
        """About how many weights the model would have."""
        return 0

    def phases(self, job: Job) -> list[Phase]:
        return []

    def scores(self, index: Index, groups: Groups) -> Scores:
        raise NotImplementedError

    def excluded(self, index: Index, groups: Groups) -> Lists | None:
        """The items that each group is never recommended."""
        return None

    def explain(self, index: Index, groups: Groups, items: np.ndarray) -> list[dict[str, float]]:
        """The evidence for each of one group's items."""
        return [{} for _ in items]

    def member_weights(self, index: Index, groups: Groups) -> np.ndarray | None:
        """[members, factors], if the model weighs members."""
        return None

    def without_users(self, users: np.ndarray) -> "Model":
        """With no weights that are these users' own."""
        return self

    def grow(self, data: Dataset) -> None:
        """Makes room for items that `data` has added."""


def shuffled(count: int, size: int, steps: int, rng: np.random.Generator) -> np.ndarray:
    """[steps, size] of the numbers below `count`, in shuffled passes that run into each other."""
    passes = [rng.permutation(count) for _ in range(-(-steps * size // count))]
    return np.concatenate(passes)[: steps * size].reshape(steps, size)


def grown(tensor: Tensor, rows: int, fill: float = 0.0) -> Tensor:
    extra = tensor.new_full((rows - len(tensor), *tensor.shape[1:]), fill)
    return torch.cat([tensor.detach(), extra]) if len(extra) else tensor.detach()
