"""The steps of training, as a model describes them to the trainer."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from ..data import Index

if TYPE_CHECKING:
    from .interfaces import Model

MIN_STEPS = 8  # in an epoch, so that small data gets enough of them
SMALL_EFFORT = 0.25  # up to which a warm start leaves out the phases that matter least
_WARM_RATE = 0.25  # the least share of its learning rate that a warm start keeps
_LENGTHS = ("pretrain_epochs", "finetune_epochs", "epochs")


@dataclass
class Job:
    """What a model trains on."""

    index: Index  # of the training events
    # A model's score on each validation case, higher being better. There may be no cases.
    judge: Callable[["Model"], np.ndarray]
    seed: int = 0
    new_items_only: bool = False
    given_settings: frozenset[str] = frozenset()  # the names of those that the caller chose
    sure_validation: bool = True  # false where rows that may be copies had to be left out
    # As `judge`, by the test's own rule where that is another: against sampled negatives.
    judge_as_tested: Callable[["Model"], np.ndarray] | None = None

    @property
    def is_scheduled(self) -> bool:
        """Whether the caller chose a number of epochs."""
        return not self.given_settings.isdisjoint(_LENGTHS)

    def validate(self, model: "Model") -> float | None:
        """The mean of `judge`, or None with nothing to validate on."""
        scores = self.judge(model)
        return float(scores.mean()) if len(scores) else None


@dataclass
class Fit:
    """A phase that is one call with no gradient, such as solving a linear system.

    It must leave its result in the model's weights or buffers, since a resumed run skips it.
    """

    name: str
    run: Callable[[], None]


@dataclass
class Descent:
    """A phase of gradient descent."""

    name: str
    epochs: int
    batches: Callable[[np.random.Generator], Sequence[Any]]  # an epoch's, drawn from this alone
    loss: Callable[[Any], Tensor]
    optimizers: Callable[[], list[torch.optim.Optimizer]]
    validate: Callable[[], float | None] | None = None  # higher is better; the best epoch is kept
    patience: int = 0  # epochs without a new best before stopping; 0 never stops
    start: Callable[[], None] | None = None  # runs before the first epoch
    anneal: bool = False  # the learning rate falls linearly, epoch by epoch
    anneal_steps: bool = False  # with `anneal`, step by step
    static: bool = False  # batches are tensors and the loss has no host work: a GPU replays it


Phase = Fit | Descent


def continued(phase: Descent, job: Job, effort: float) -> Descent:
    """The phase for weights that are trained already: with no `start`, and with the share `effort`
    of its epochs at a lower rate, unless the caller chose those."""
    length, rate = {
        "evidence": ("evidence_steps", "evidence_rate"),
        "pre-training": ("pretrain_epochs", "learning_rate"),
        "fine-tuning": ("finetune_epochs", "learning_rate"),
    }.get(phase.name, ("epochs", "learning_rate"))
    share = 1.0 if rate in job.given_settings else max(effort, _WARM_RATE)

    def optimizers() -> list[torch.optim.Optimizer]:
        made = phase.optimizers()
        for optimizer in made:
            optimizer.defaults["lr"] = float(optimizer.defaults["lr"]) * share
            for group in optimizer.param_groups:
                group["lr"] = group["lr"] * share
        return made

    def shortened(epochs: int, *settings: str) -> int:
        return math.ceil(epochs * effort) if job.given_settings.isdisjoint(settings) else epochs

    return replace(
        phase,
        epochs=shortened(phase.epochs, length),
        patience=shortened(phase.patience, length, "patience"),
        optimizers=optimizers,
        start=None,
    )


def shuffled(count: int, size: int, steps: int, rng: np.random.Generator) -> np.ndarray:
    """[steps, size] of the numbers below `count`, in shuffled passes that run into each other."""
    passes = [rng.permutation(count) for _ in range(-(-steps * size // count))]
    return np.concatenate(passes)[: steps * size].reshape(steps, size)
