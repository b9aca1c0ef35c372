"""A small network over exact counts."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from ...data import Dataset, Groups, Index, Lists
from ...data.splits.holdout import rehearse
from ...nn import FactorMLP
from ...ops import factor_mlp
from ...optim import adam
from ...settings import Amount, Count
from ..interfaces import Explanation, Ranker
from ..phases import Descent, Job, shuffled
from ..scores import LinearScores
from .evidence import NAMES, Evidence

COLD = -1e4  # the score of an item that nobody has had, below any other
_SPREAD, _GAIN = 0.15, 2.0
_EPOCHS = 10
_QUERIES = 64  # groups in a step
_COUNTED = 128  # groups counted at a time when scoring, so that their counts stay in cache
_SEEN = [NAMES.index("members_with_item"), NAMES.index("own_visits")]


@dataclass(frozen=True)
class CountsSettings:
    evidence_steps: Count = 1600
    evidence_rate: Amount = 0.02
    related_items: Count = 128


def _prior_inputs(index: Index) -> Tensor:
    counts = torch.from_numpy(index.cached(Evidence).popularity)
    return torch.cat([counts.log1p(), (counts[:, :2] > 0) * 4.0], 1)


class _Rehearsal:
    """Some training visits, held out, and an index of the rest. Built on first use."""

    def __init__(self, train: Dataset, rng: np.random.Generator) -> None:
        self.rest, hidden = rehearse(train, rng)
        self.groups, owners = np.unique(hidden["owner"], return_inverse=True)
        self.targets = Lists.of_pairs(
            owners, hidden["item"].to_numpy(), (len(self.groups), len(train.items))
        )

    @cached_property
    def index(self) -> Index:
        return Index(self.rest)


class EvidenceNetwork(nn.Module):
    """From a candidate's counts to its lift over the prior."""

    mean: Tensor
    spread: Tensor
    varies: Tensor

    def __init__(self) -> None:
        super().__init__()
        width = len(NAMES)
        self.hidden = FactorMLP(1, width, width)
        self.lift = nn.Linear(width, 1)
        self.prior = nn.Linear(6, 1)
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))
        self.register_buffer("varies", torch.ones(width, dtype=torch.bool))

    def standardise(self, counts: Tensor) -> None:
        """A count that never varies here gets no weight, as its weight could not be learned."""
        if len(counts) > 1:
            spread = counts.std(0)
            self.mean.copy_(counts.mean(0))
            self.spread.copy_(spread + _SPREAD)
            self.varies.copy_(spread > 1e-5)

    def forward(self, counts: Tensor) -> Tensor:
        # The standardisation goes into the first layer, which saves a pass over the counts.
        net = self.hidden
        weight = net.w1 / self.spread[:, None] * self.varies[:, None]
        hidden = factor_mlp(counts[:, None], weight, net.b1 - self.mean @ weight, net.w2, net.b2)
        return _GAIN * (hidden[:, 0] @ self.lift.weight[0] + self.lift.bias)


class Counts(Ranker):
    """score = prior(item's popularity) + lift(counts, for candidates)"""

    score_kind = "logit"

    def __init__(self, data: Dataset, settings: CountsSettings) -> None:
        super().__init__(data, settings)
        self.network = EvidenceNetwork()

    def _lifts(self, counts: Tensor) -> Tensor:
        return self.network(counts.to(self.device))

    def _prior(self, index: Index) -> Tensor:
        inputs, cold = index.cached(_prior_inputs).to(self.device), index.cached(Evidence).cold
        return self.network.prior(inputs)[:, 0].masked_fill(self.tensor(cold), COLD)

    def _as_trained(self, groups: Groups) -> Groups:
        """If no group returned in training, as when each booking has its own id, an earlier one of
        the same people counts as it did there: as a group that overlaps fully."""
        if self.network.varies[_SEEN[1]]:
            return groups
        return replace(groups, ids=np.full(len(groups), -1))

    def scores(self, index: Index, groups: Groups) -> LinearScores:
        evidence, groups, parts = index.cached(Evidence), self._as_trained(groups), []
        for start in range(0, len(groups), _COUNTED):
            rows = np.arange(start, min(start + _COUNTED, len(groups)))
            some = groups if len(rows) == len(groups) else groups.take(rows)
            candidates, counts = evidence.count(index, some, self.settings.related_items)
            parts.append(candidates.with_values(self._lifts(counts).cpu().numpy()))
        return LinearScores.of_bias(len(groups), self._prior(index), Lists.joined(parts))

    def explain(self, index: Index, groups: Groups, items: np.ndarray) -> Explanation:
        evidence, groups = index.cached(Evidence), self._as_trained(groups)
        candidates, counts = evidence.count(index, groups, self.settings.related_items, raw=True)
        rows = dict(zip(candidates.items.tolist(), counts.numpy(), strict=True))
        about_group = range(NAMES.index("group_size"), NAMES.index("item_users"))
        found = []
        for item in items.tolist():
            values = rows.get(item, np.pad(evidence.popularity[item], (about_group.stop, 0)))
            named = enumerate(zip(NAMES, values.tolist(), strict=True))
            found.append({n: round(v, 4) for i, (n, v) in named if v and i not in about_group})
        return Explanation(found)

    def _loss(self, batch: tuple[_Rehearsal, np.ndarray], new_items_only: bool) -> Tensor:
        """Cross-entropy over the whole catalogue, in which only the candidates need a lift."""
        rehearsal, rows = batch
        index, targets = rehearsal.index, rehearsal.targets.take(rows)
        evidence = index.cached(Evidence)
        groups = index.groups(rehearsal.groups[rows])
        candidates, counts = evidence.count(index, groups, self.settings.related_items)
        prior, lifts = self._prior(index), self._lifts(counts)
        place = candidates.find(targets.owners(), targets.items, sorted_lists=False)
        usable = ~evidence.cold[targets.items]
        if new_items_only:
            seen = counts[:, _SEEN].sum(1) > 0
            lifts = lifts.masked_fill(seen.to(self.device), COLD)
            usable &= ~np.append(seen.numpy(), False)[place]
        targets, place = targets.keep(usable), place[usable]

        chances = prior.double().softmax(0)  # double: the candidates may hold nearly all of it
        own = chances.index_select(0, self.tensor(candidates.items))
        changes = own * lifts.double().expm1()
        totals = 1 + own.new_zeros(len(rows)).index_add(
            0, self.tensor(candidates.owners()), changes
        )
        owners = self.tensor(targets.owners())
        logits = prior.log_softmax(0).index_select(0, self.tensor(targets.items))
        logits = logits + nn.functional.pad(lifts, (0, 1))[self.tensor(place)]
        losses = totals.clamp(min=1e-12).log().float().index_select(0, owners) - logits
        return (losses / self.tensor(targets.sizes)[owners]).sum() / len(rows)

    def phases(self, job: Job) -> list[Descent]:
        s, train = self.settings, job.index.data
        # Few visits would be learned by heart.
        steps = -(-min(s.evidence_steps, max(len(train.group_items) // 4, 300)) // _EPOCHS)

        def batches(rng: np.random.Generator) -> list:
            found: list = []
            for _ in range(steps):
                rehearsal = _Rehearsal(train, rng)
                if groups := len(rehearsal.groups):
                    size = min(groups, _QUERIES)
                    count = min(max(-(-groups // size), 4), steps - len(found))
                    found += [(rehearsal, rows) for rows in shuffled(groups, size, count, rng)]
                if len(found) == steps:
                    break
            return found

        def standardise() -> None:
            counts = [torch.zeros(0, len(NAMES))]
            for rehearsal, rows in batches(np.random.default_rng(0))[:8]:
                index = rehearsal.index
                groups = index.groups(rehearsal.groups[rows])
                counts.append(index.cached(Evidence).count(index, groups, s.related_items)[1])
            self.network.standardise(torch.cat(counts))
            with torch.no_grad():  # as for the counts: recency, where there are no times
                unused = job.index.cached(_prior_inputs).abs().sum(0) == 0
                self.network.prior.weight[:, unused.to(self.device)] = 0

        evidence = Descent(
            "evidence",
            _EPOCHS * bool(steps),
            batches,
            lambda batch: self._loss(batch, job.new_items_only),
            lambda: [adam(self.network.parameters(), s.evidence_rate)],
            anneal=True,
            start=standardise,
        )
        return [evidence]
