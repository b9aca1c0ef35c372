"""Training on visits with no order: some are hidden again and again, and counted from the rest."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...data import Dataset, Groups, Lists
from ...data.additions import Columns, columns_of, rows_of
from ...data.cases import cases_of
from ...data.graph import Graph, owners_of
from ...data.splits.rehearsal import Rehearsal
from ...ops.counts import Counted
from ..phases import shuffled
from .names import is_seen
from .network import CountsNetwork, prior_inputs
from .settings import STEP_REQUESTS, UNKNOWN_CONTEXT, CountsSettings

# On the squared weights, shared out over the visits: a few would otherwise be learned by heart.
_PENALTY, _MOST_PENALTY = 5.0, 5e-3


class _Round:
    """The visits that are hidden together."""

    def __init__(self, train: Dataset, hidden: Columns, rng: np.random.Generator) -> None:
        self.hidden = hidden
        self.groups, self.targets = cases_of(train, self.hidden)
        if (contexts := self.groups.contexts) is not None:
            contexts[rng.random(contexts.shape) < UNKNOWN_CONTEXT] = -1


class _Popularity:
    """The items' distinct popularities, which are far fewer than the items."""

    def __init__(self, table: np.ndarray, device: torch.device) -> None:
        self.cold = owners_of(table) == 0
        mixed = table.astype(np.float64) @ np.array([1, 2**0.5 * 1e3, 3**0.5 * 1e6, 5**0.5])
        _, first, self.level, items = np.unique(mixed, True, True, True)
        self.inputs = prior_inputs(torch.from_numpy(table[first]).to(device))
        self.items = torch.from_numpy(items * ~self.cold[first]).to(device)


class Batch(NamedTuple):
    round: _Round
    rows: np.ndarray


class Rehearsals:
    def __init__(
        self,
        network: CountsNetwork,
        train: Dataset,
        settings: CountsSettings,
        *,
        situated: bool,
        new_items_only: bool,
    ) -> None:
        self.network, self.train, self.settings = network, train, settings
        self.situated, self.new_items_only = situated, new_items_only
        self.steps = settings.epoch_steps(len(train.group_items))
        self._penalty = min(_PENALTY / max(len(train.group_items), 1), _MOST_PENALTY)
        self._visits, self._device = columns_of(train.group_items), network.mean.device
        self._rehearsal = Rehearsal(train)
        self._round: _Round | None = None

    @cached_property
    def _graph(self) -> Graph:
        return Graph(self.train, timeline=False)

    def batches(self, rng: np.random.Generator) -> list[Batch]:
        found: list[Batch] = []
        for _ in range(self.steps):
            hidden = _Round(self.train, rows_of(self._visits, self._rehearsal.hidden(rng)), rng)
            if cases := len(hidden.groups):
                size = min(cases, STEP_REQUESTS)
                steps = min(max(-(-cases // size), 4), self.steps - len(found))
                found += [Batch(hidden, rows) for rows in shuffled(cases, size, steps, rng)]
            if len(found) == self.steps:
                break
        return found

    def standardise(self) -> None:
        batches = self.batches(np.random.default_rng(0))[:8]
        if batches:
            counts = torch.cat([self._count(batch).counts for batch in batches])
            self.network.standardise(counts)
            self.network.whiten(counts)
            with torch.no_grad():  # as for the counts: recency, where there are no times
                self.network.prior.weight.mul_(self._popularity.inputs.any(0))

    def _count(self, batch: Batch) -> Counted:
        if batch.round is not self._round:
            if self._round is not None:
                self._graph.add_group_visits(self._round.hidden)
            self._graph.add_group_visits(batch.round.hidden, count=-1)
            self._round = batch.round
            self._popularity = _Popularity(self._graph.popularity(), self._device)
        groups: Groups = batch.round.groups.take(batch.rows)
        return self._graph.count(groups, self.settings.search, situated=self.situated)

    def loss(self, batch: Batch) -> Tensor:
        """Cross-entropy over the whole catalogue, in which only the candidates need a lift."""

        def tensor(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array).to(self._device)

        counted, targets = self._count(batch), batch.round.targets.take(batch.rows)
        candidates, popularity = Lists(counted.items, counted.offsets), self._popularity
        lifts = self.network(counted.counts.to(self._device))
        place = candidates.find(targets.owners(), targets.items, sorted_lists=False)
        usable = ~popularity.cold[targets.items]
        if self.new_items_only:
            seen = is_seen(counted.counts)
            lifts = lifts.masked_fill(seen.to(self._device), -torch.inf)
            usable &= ~np.append(seen.numpy(), False)[place]
        targets, place = targets.keep(usable), place[usable]

        # In double, as the candidates may hold nearly all of the prior's mass.
        prior = self.network.prior(popularity.inputs)[:, 0].double()
        shifted = (prior - prior.detach().max()).exp() * (popularity.items > 0)
        chances = shifted / (shifted * popularity.items).sum().clamp(min=1e-300)
        own = chances.index_select(0, tensor(popularity.level[candidates.items]))
        changes = own * lifts.double().expm1()
        totals = 1 + own.new_zeros(len(targets)).index_add(0, tensor(candidates.owners()), changes)
        owners = tensor(targets.owners())
        logits = chances.index_select(0, tensor(popularity.level[targets.items])).log()
        logits = logits + torch.nn.functional.pad(lifts, (0, 1))[tensor(place)]
        losses = totals.clamp(min=1e-12).log().index_select(0, owners) - logits
        loss = ((losses / tensor(targets.sizes)[owners]).sum() / len(targets)).float()
        return loss + self._penalty * self.network.squared_weights()
