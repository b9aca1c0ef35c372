"""One training run: choosing the model, checkpoints, and the fall back to a baseline."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch

from ..data import Dataset, Index
from ..data.protocol import TRAIN, VALIDATION
from ..errors import InputError
from ..evaluation.metrics import intervals
from ..evaluation.ranking import SELECTION, HeldOut
from ..evaluation.ratings import validation_score
from ..models import Model, preset, settings_for
from ..models.base import Job
from ..storage import datasets, folder
from . import distributed
from .trainer import Checkpoint, Trainer

VALIDATION_GROUPS = 5000  # early stopping looks at this many at most
_FALLBACKS = ("votes", "usual", "popular")


def default_model(data: Dataset) -> str:
    if data.group_items.empty or data.criteria or data.contexts:
        return "ca-mcgrs"
    return "average" if data.protocol.users_as_groups else "daga-plus"


def build(name: str, data: Dataset, changes: Mapping[str, Any]) -> Model:
    return preset(name).kind(data, settings_for(name, changes))


def _check_fits(name: str, data: Dataset, changes: Mapping[str, Any], device: torch.device) -> None:
    kind, settings = preset(name).kind, settings_for(name, changes)
    table = "group_ratings" if kind.rates else "group_items"
    if not (getattr(data, table)["split"] == TRAIN).any():
        raise InputError(f"{name} learns from {table}, and the data has no training rows there")
    # Weights and the best epoch's copy; with dense updates also gradients and Adam's two moments.
    copies = 2 if getattr(settings, "sampled_items", 0) else 5
    needed = 4 * copies * kind.size(data, settings)
    cuda = device.type == "cuda"
    memory = (
        torch.cuda.get_device_properties(device).total_memory
        if cuda
        else psutil.virtual_memory().total
    )
    if needed > memory:
        raise InputError(
            f"{name} needs {needed / 1e9:.0f} GB to train on {len(data.items):,} items, and "
            f"{device} has {memory / 1e9:.0f} GB; lower width or set sampled_items"
        )


@dataclasses.dataclass
class Run:
    name: str
    changes: Mapping[str, Any]
    seed: int
    device: torch.device
    new_items_only: bool
    may_fall_back: bool
    show: bool
    out: Path | None = None
    resume: bool = False

    def train(
        self, data: Dataset, identity: dict[str, Any]
    ) -> tuple[str, Model, list[dict[str, Any]], list[str]]:
        """The model to serve with its name, the epochs' records, and notes for the report."""
        _check_fits(self.name, data, self.changes, self.device)
        index = Index(data.known_before(VALIDATION))
        held = HeldOut(data, VALIDATION, index, self.new_items_only, VALIDATION_GROUPS)
        rates = preset(self.name).kind.rates
        job = Job(
            index, validation_score(data, index) if rates else held.score, self.new_items_only
        )
        # The caller's random numbers stay as they were.
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(self.seed)
            model = build(self.name, data, self.changes).to(self.device)

            def save(checkpoint: Checkpoint) -> None:
                content = {"run": identity, "progress": checkpoint[0]}
                folder.write(
                    self.out or Path(), folder.CHECKPOINT, content, {"checkpoint": checkpoint[1]}
                )

            trainer = Trainer(model, self.seed, self.show, save if self.out else None)
            with torch.enable_grad():
                history = trainer.run(model.phases(job), self._checkpoint(identity))
        if self.may_fall_back and not rates and (winner := self._clear_winner(model, data, held)):
            note = f"{winner} clearly beats {self.name} on validation {SELECTION}, so it is served"
            return winner, build(winner, data, {}).to(self.device), history, [note]
        return self.name, model, history, []

    def identity(self, data: Dataset) -> dict[str, Any]:
        """What must be the same for one run to go on from another."""
        return {
            "model": self.name,
            "settings": dataclasses.asdict(settings_for(self.name, self.changes)),
            "seed": self.seed,
            "new_items_only": self.new_items_only,
            "data": datasets.fingerprint(data),
            "number of processes": distributed.size(),
        }

    def _checkpoint(self, identity: dict[str, Any]) -> Checkpoint | None:
        if not (self.resume and self.out and (self.out / folder.CHECKPOINT).exists()):
            return None
        content, parts = folder.read(self.out, folder.CHECKPOINT)
        if changed := [
            name for name, value in identity.items() if content["run"].get(name) != value
        ]:
            raise InputError(
                f"cannot resume {self.out}: it began with other {' and '.join(changed)}"
            )
        return content["progress"], parts["checkpoint"]

    def _clear_winner(self, model: Model, data: Dataset, held: HeldOut) -> str | None:
        """The best baseline whose lead has a 95% interval above zero."""
        if not len(held):
            return None
        ours = held.values(model)
        leads = {name: held.values(build(name, data, {})) - ours for name in _FALLBACKS}
        bounds = intervals(leads, held.groups.ids)
        clear = [name for name in leads if bounds[name][0] > 0]
        return max(clear, key=lambda name: np.mean(leads[name]), default=None)
