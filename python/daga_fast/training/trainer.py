"""The training loop that every model shares."""

import itertools
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from .. import ops
from ..errors import DivergedError
from ..models import Model
from ..models.phases import Descent, Fit, Phase
from . import distributed
from .step import Step

CHECKPOINT_SECONDS = 5.0  # at least, between checkpoints, which may also take 4% of the time


class Checkpoint(NamedTuple):
    progress: dict[str, Any]  # the fields of `Progress`
    tensors: dict[str, Tensor]


@dataclass
class Progress:
    phase: int = 0
    descents: int = 0  # finished phases that draw random numbers
    epoch: int = 0  # finished in this phase
    best: float | None = None
    stale: int = 0  # epochs since the best
    history: list[dict[str, Any]] = field(default_factory=list)


class Trainer:
    """Each epoch's random numbers come from (seed, descent, epoch) alone, so a checkpoint needs no
    generator's state and a resumed run ends where an unbroken one would."""

    def __init__(
        self, model: Model, seed: int, show: bool, save: Callable[[Checkpoint], None] | None = None
    ) -> None:
        self.model, self.seed, self.save = model, seed, save
        self.show = show and distributed.rank() == 0
        self.progress = Progress()
        self._best: dict[str, Tensor] = {}
        self._due = 0.0

    def run(
        self, phases: Iterable[Phase], checkpoint: Checkpoint | None = None
    ) -> list[dict[str, Any]]:
        """Returns one record for each epoch."""
        saved: dict[str, Tensor] = {}
        if checkpoint:
            self.progress, saved = Progress(**checkpoint.progress), checkpoint.tensors
            self.model.load_state_dict(_under("model.", saved))
            self._best = _under("best.", saved)
        for phase in itertools.islice(phases, self.progress.phase, None):
            if isinstance(phase, Fit):
                self._fit(phase)
            else:
                self._descend(phase, saved)
            done = self.progress
            descents = done.descents + isinstance(phase, Descent)
            self.progress = Progress(done.phase + 1, descents, history=done.history)
            self._best = {}
            del phase  # and its data, before a generator prepares that of the next
        self.model.eval().zero_grad()
        return self.progress.history

    @torch.no_grad()
    def _fit(self, phase: Fit) -> None:
        started = time.perf_counter()
        self.model.eval()
        phase.run()
        self.progress.history.append(
            {"phase": phase.name, "seconds": time.perf_counter() - started}
        )

    def _descend(self, phase: Descent, saved: dict[str, Tensor]) -> None:
        state = self.progress
        if phase.start and not state.epoch:
            phase.start()
        if phase.epochs:
            step = Step(phase.loss, phase.optimizers(), phase.static)
            _restore(step.optimizers, saved)
            saved.clear()
            with tqdm(
                desc=phase.name,
                total=phase.epochs,
                initial=state.epoch,
                unit="epoch",
                disable=not self.show,
            ) as bar:
                while state.epoch < phase.epochs and not 0 < phase.patience <= state.stale:
                    record = self._epoch(phase, step)
                    bar.set_postfix(
                        {n: record[n] for n in ("loss", "validation") if n in record}, refresh=False
                    )
                    bar.update()
                    self._checkpoint(step.optimizers)
        if self._best:
            self.model.load_state_dict(self._best)

    def _epoch(self, phase: Descent, step: Step) -> dict[str, Any]:
        state, started = self.progress, time.perf_counter()
        rng = np.random.default_rng([self.seed, state.descents, state.epoch])
        torch.manual_seed(int(rng.integers(1 << 62)) + distributed.rank())
        batches = distributed.shard(phase.batches(rng))[::-1]
        if phase.anneal:
            step.scale_rates(1 - state.epoch / phase.epochs)
        self.model.train()
        total, steps = torch.zeros((), device=self.model.device), max(len(batches), 1)
        while batches:  # popped, so that what a batch holds is freed
            if phase.anneal and phase.anneal_steps:
                step.scale_rates(1 - (state.epoch + 1 - len(batches) / steps) / phase.epochs)
            total += step(batches.pop())
        self.model.eval()
        loss = float(np.mean(distributed.gather(total.item() / steps)))
        ops.check_errors()
        if not math.isfinite(loss):
            raise DivergedError(
                f"the loss is {loss} in epoch {state.epoch + 1} of {phase.name}; "
                "lower the learning rate"
            )
        state.epoch += 1
        record: dict[str, Any] = {"phase": phase.name, "epoch": state.epoch, "loss": loss}
        if phase.validate and (score := phase.validate()) is not None:
            record["validation"] = score
            state.stale += 1
            if state.best is None or score > state.best:
                state.best, state.stale = score, 0
                self._best.clear()
                if state.epoch < phase.epochs:
                    self._best = {name: t.clone() for name, t in self.model.state_dict().items()}
        record["seconds"] = time.perf_counter() - started
        state.history.append(record)
        return record

    def _checkpoint(self, optimizers: list[torch.optim.Optimizer]) -> None:
        if self.save is None or distributed.rank() or (started := time.monotonic()) < self._due:
            return
        tensors = {f"model.{name}": t for name, t in self.model.state_dict().items()}
        tensors |= {f"best.{name}": t for name, t in self._best.items()}
        for i, optimizer in enumerate(optimizers):
            for parameter, values in optimizer.state_dict()["state"].items():
                tensors |= {f"optimizer{i}.{parameter}.{name}": t for name, t in values.items()}
        self.save(Checkpoint(asdict(self.progress), tensors))
        now = time.monotonic()
        self._due = now + max(CHECKPOINT_SECONDS, (now - started) * 25 * bool(CHECKPOINT_SECONDS))


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


def _restore(optimizers: list[torch.optim.Optimizer], saved: dict[str, Tensor]) -> None:
    for i, optimizer in enumerate(optimizers):
        state: dict[int, dict[str, Tensor]] = {}
        for path, tensor in _under(f"optimizer{i}.", saved).items():
            parameter, name = path.split(".")
            state.setdefault(int(parameter), {})[name] = tensor
        if state:
            optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
