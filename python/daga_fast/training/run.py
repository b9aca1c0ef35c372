"""One training run: the model that it makes, and the fall back to a baseline."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ..data import DataOptions, Dataset, Index
from ..data.dataset import EVENT_TABLES
from ..data.protocol import TRAIN, VALIDATION
from ..data.replay import with_clock
from ..data.splits.choosing import for_choosing
from ..errors import InputError
from ..evaluation.metrics import intervals
from ..evaluation.ranking import SELECTION
from ..evaluation.report import report, validation
from ..evaluation.sampled import SampledValidation
from ..models import Model, Ranker, build, default_model, preset, settings_for
from ..models.own import Choice, name_of
from ..models.phases import Job
from ..models.warm import warm_phases
from ..storage import datasets
from ..storage.trained import Trained
from . import distributed
from .memory import check_memory
from .resuming import RunFolder
from .trainer import Trainer
from .warm import WarmStart

_START = "starting weights"  # in the identity of a warm run


@dataclasses.dataclass(frozen=True)
class Run:
    """What a caller asks of training."""

    model: Choice | None  # None for the data's default, or a baseline that clearly beats it
    settings: Mapping[str, Any]
    seed: int
    device: torch.device
    new_items_only: bool
    progress: bool

    def train(
        self,
        data: Dataset,
        options: DataOptions,
        folder: RunFolder | None,
        warm: WarmStart | None = None,
    ) -> Trained:
        default = default_model(data, self.settings)
        choice = warm.choice if warm else self.model or default
        name, settings = name_of(choice), warm.settings(self.settings) if warm else self.settings
        identity = self._identity(choice, settings, data, options) if folder else {}
        if warm:
            identity[_START] = warm.earlier.origin.trained_at
            data = warm.without_removed(data)
        if folder and (finished := folder.finished(identity, self.device, choice)):
            return finished
        data = folder.inherit(data, options) if folder else data
        self._check_trainable(choice, settings, data)
        data = with_clock(warm.honestly_split(data) if warm else data)
        job = self._job(choice, data)
        # The caller's random numbers stay as they were.
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(self.seed)
            model = build(choice, data, settings).to(self.device)
            if warm and warm.has_weights:
                warm.copy_weights(model, data)
            save = folder.checkpoint_writer(identity) if folder else None
            trainer = Trainer(model, self.seed, self.progress, save)
            with torch.enable_grad():
                if warm and warm.has_weights:
                    phases = warm_phases(model, job, warm.effort(data))
                else:
                    phases = model.phases(job)
                checkpoint = folder.checkpoint({_START: None, **identity}) if folder else None
                history = trainer.run(phases, checkpoint)
        model.requires_grad_(False)
        notes = self._unused_tables(model, data) + ([warm.note()] if warm else [])
        may_fall_back = self.model is None and choice == default
        if may_fall_back and (winner := self._clear_winner(model, data, job)):
            notes += [f"{winner} clearly beats {name} on validation {SELECTION}, so it is served"]
            name, model = winner, build(winner, data, {}).to(self.device).eval()
        del job, phases, checkpoint  # on large data, they hold as much as the report will
        metrics = {"model": name, **report(model, data, self.new_items_only)}
        metrics["notes"] += notes
        model = model.refitted(Index(data.servable()))
        trained = Trained(
            name=name,
            model=model,
            data=data,
            options=options,
            seed=self.seed,
            new_items_only=self.new_items_only,
            report=metrics,
            history=history,
            run=identity,
        )
        if folder:
            folder.finish(trained)
        return trained

    def _job(self, choice: Choice, data: Dataset) -> Job:
        index = Index(data.known_before(VALIDATION))
        chosen_on = for_choosing(data)
        known = index if chosen_on is data else Index(chosen_on.known_before(VALIDATION))
        job = Job(
            index,
            validation(preset(choice).kind, chosen_on, known, self.new_items_only),
            self.seed,
            self.new_items_only,
            frozenset(self.settings),
            sure_validation=not data.has_doubtful_rows,
        )
        if (negatives := data.protocol.negatives) is not None and not self.new_items_only:
            job.judge_as_tested = SampledValidation(chosen_on, known, negatives)
        return job

    def _identity(
        self, choice: Choice, settings: Mapping[str, Any], data: Dataset, options: DataOptions
    ) -> dict[str, Any]:
        """What must be the same for one run to go on from another."""
        return {
            "model": name_of(choice),
            "settings": dataclasses.asdict(settings_for(choice, settings)),
            "seed": self.seed,
            "new_items_only": self.new_items_only,
            "data": datasets.fingerprint(data),
            "data options": dataclasses.asdict(options),
            "number of processes": distributed.size(),
        }

    def _check_trainable(self, choice: Choice, settings: Mapping[str, Any], data: Dataset) -> None:
        name, kind = name_of(choice), preset(choice).kind
        if not any((getattr(data, table)["split"] == TRAIN).any() for table in kind.learns_from):
            tables = " or ".join(kind.learns_from)
            raise InputError(
                f"{name} learns from {tables}, and the data has no training rows there"
            )
        needed = kind.training_bytes(data, settings_for(choice, settings))
        check_memory(needed, self.device, f"{name} on {len(data.items):,} items")

    def _unused_tables(self, model: Model, data: Dataset) -> list[str]:
        kinds = {table.partition("_")[2] for table in model.learns_from}
        unused = [t for t in EVENT_TABLES if len(getattr(data, t)) and not t.endswith(tuple(kinds))]
        return [f"this model makes no use of {' and '.join(unused)}"] if unused else []

    def _clear_winner(self, model: Model, data: Dataset, job: Job) -> str | None:
        """`votes`, if its lead has a 95% interval above zero.

        `popular` and `usual` give every new group one list, so they cannot replace a model that
        knows the members.
        """
        if not isinstance(model, Ranker) or model.situations:  # requests may rely on those
            return None
        if not len(ours := job.judge(model)):
            return None
        lead = job.judge(build("votes", data, {}).to(self.device)) - ours
        low, _ = intervals({"lead": lead}, np.arange(len(lead)))["lead"]
        return "votes" if low > 0 else None
