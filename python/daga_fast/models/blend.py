"""daga-plus: the counts, with as much of DAGA as validation asks for."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data import Dataset, Groups, Index
from ..default_dtype import float32_by_default
from .counts.ranker import Counts
from .counts.settings import CountsSettings
from .daga.model import DagaModel
from .daga.settings import DagaSettings
from .daga.warm import warm_schedule
from .interfaces import Explanation, Ranker
from .phases import MIN_STEPS, Descent, Fit, Job, Phase, continued
from .scores import Scores

_WEIGHTS = (0.05, 0.1, 0.2, 0.4, 0.8)  # tried for DAGA's logits, beside 0
_TRIAL_WEIGHTS = (0.1, 0.4)
# Work is counted in steps times items, so that it is the same on every machine.
_CHEAP_WORK = 2_500_000  # a whole schedule that needs no trial
_TRIAL_WORK = 1_000_000
_CLEAR_GAIN = 2.0  # standard errors


@dataclass(frozen=True)
class BlendSettings(CountsSettings, DagaSettings):
    pass


class Blend(Ranker):
    """score = the counts' score + weight * DAGA's logit.

    DAGA has memorised its training groups, so the weight is chosen on validation groups.
    """

    score_kind = "logit"
    weight: Tensor
    daga: DagaModel | None

    def __init__(self, data: Dataset, settings: BlendSettings) -> None:
        super().__init__(data, settings)
        self.counts = Counts(data, settings)
        self.register_module("daga", None)
        self.register_buffer("weight", torch.zeros(()))
        self.situations = self.counts.situations
        self._items = len(data.items)
        self._norms: Tensor | None = None  # of the rows of DAGA's item table

    @classmethod
    def training_bytes(cls, data: Dataset, settings: BlendSettings) -> int:
        tried = settings != BlendSettings() or _TRIAL_WORK // len(data.items) >= MIN_STEPS
        return DagaModel.training_bytes(data, settings) if tried else 0

    def phases(self, job: Job) -> Iterator[Phase]:
        """The counts, then DAGA: as the caller scheduled it, or else while it helps."""
        yield from self.counts.phases(job)
        s, scheduled = self.settings, job.is_scheduled
        needs_trial = not scheduled and self._steps(job) * self._items > _CHEAP_WORK
        trial_steps = _TRIAL_WORK // self._items
        if not (s.pretrain_epochs or s.finetune_epochs or s.epochs):
            return
        if needs_trial and trial_steps < MIN_STEPS:
            return
        torch.manual_seed(job.seed)
        schedule = self._network().phases(job)
        if needs_trial:
            used = [phase for phase in schedule if phase.epochs]
            yield from (_brief(phase, trial_steps // len(used)) for phase in used)
            yield Fit("trial", lambda: self._choose_weight(job, _TRIAL_WEIGHTS, _CLEAR_GAIN))
        if self.weight or not needs_trial:
            yield from schedule
            errors = 0.0 if job.sure_validation else _CLEAR_GAIN
            yield Fit("blend", lambda: self._choose_weight(job, _WEIGHTS, errors))
        if not (self.weight or scheduled):
            self.daga = None

    def warm_phases(self, job: Job, effort: float) -> Iterable[Phase]:
        """After a warm start. The earlier run's verdict on DAGA stands, and so does its weight,
        unless the caller schedules DAGA. No generator, as a checkpoint may bring a network."""
        phases: list[Phase] = [continued(p, job, effort) for p in self.counts.phases(job)]
        if self.daga is None:
            from_nothing = itertools.islice(self.phases(job), len(phases), None)
            return itertools.chain(phases, from_nothing) if job.is_scheduled else phases
        phases += warm_schedule(self.daga, job, effort)
        if job.is_scheduled:
            errors = 0.0 if job.sure_validation else _CLEAR_GAIN
            phases.append(Fit("blend", lambda: self._choose_weight(job, _WEIGHTS, errors)))
        return phases

    def with_network(self, weight: float) -> DagaModel:
        """DAGA, which is made if need be, and blended in at this weight."""
        self.weight.fill_(weight)
        return self._network()

    @float32_by_default()
    def _network(self) -> DagaModel:
        if self.daga is None:
            self.daga = DagaModel(Dataset.blank(items=self._items), self.settings).to(self.device)
        return self.daga

    def _steps(self, job: Job) -> int:
        """About how many DAGA's whole schedule takes."""
        s, index = self.settings, job.index
        users, groups = (
            max(len(ids) // s.batch_size, MIN_STEPS) for ids in (index.user_ids, index.group_ids)
        )
        return s.pretrain_epochs * users + (s.finetune_epochs + s.epochs) * groups

    def _choose_weight(self, job: Job, weights: Sequence[float], errors: float) -> None:
        """The best whose gain on validation is over so many standard `errors`, or else 0."""
        judge = job.judge_as_tested or job.judge
        self._norms, alone, gains = None, judge(self.counts), {0.0: 0.0}
        for weight in weights if len(alone) else ():
            self.weight.fill_(weight)
            gain = judge(self) - alone
            if gain.mean() > errors * gain.std() / np.sqrt(len(gain)):
                gains[weight] = gain.mean()
        self.weight.fill_(max(gains, key=gains.__getitem__))

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **options: Any) -> Any:
        """A model with no network saves none."""
        if any(name.startswith("daga.") for name in state_dict):
            self._network()
        self._norms = None
        return super().load_state_dict(state_dict, *args, **options)

    def scores(self, index: Index, groups: Groups) -> Scores:
        if self.daga is None or not (weight := float(self.weight)):
            return self.counts.scores(index, groups)
        counted, daga = self.counts.linear_scores(index, groups), self.daga.scores(index, groups)
        if self._norms is None:
            self._norms = daga.table.norm(dim=1)
        bias = counted.bias + weight * daga.bias
        return replace(counted, x=daga.x * weight, table=daga.table, bias=bias, norms=self._norms)

    def explain(self, index: Index, groups: Groups, items: np.ndarray) -> Explanation:
        explanation = self.counts.explain(index, groups, items)
        if self.daga is not None:
            explanation.member_weights = self.daga.explain(index, groups, items).member_weights
        return explanation

    def adapt(self, index: Index) -> None:
        if index.items != self._items:
            self._items, self._norms = index.items, None
            if self.daga is not None:
                self.daga.adapt(index)


def _brief(phase: Descent, steps: int) -> Descent:
    """One epoch of `steps` batches, or of two passes over the data if those are fewer."""
    return replace(
        phase,
        name=f"trial of {phase.name}",
        epochs=1,
        batches=lambda rng: [*phase.batches(rng), *phase.batches(rng)][:steps],
        validate=None,
        anneal=False,
    )
