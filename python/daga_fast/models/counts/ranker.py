"""A small network over exact counts."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ...data import Dataset, Groups, Index, Lists
from ...data.graph import POPULARITY, Graph, has_places, owners_of
from ...data.item_tables import ItemRule
from ...ops.counts import PLAIN_COUNTS, Counted, Network
from ...optim import adam
from ..interfaces import Explanation, Ranker
from ..phases import Descent, Job
from ..scores import LinearScores, ShortlistScores
from .names import FADED, FAMILIES, NAMES
from .network import CountsNetwork, prior_inputs
from .new_items import COLD, NewItems, highest_score
from .rehearsal import Rehearsals
from .replayed import ReplayedRequests
from .settings import EPOCHS, CountsSettings

_BELOW_CANDIDATES = -30.0  # on a timed log, where the other items rank by popularity
_WALK_KILOMETRES, _UNPLACED_KILOMETRES = 0.5, 20.0
_SHORTLIST_SHARE = 8  # with this many items for each candidate, the others are worth skipping
_FADED = [NAMES.index(name) for name in FADED]
_OWN_VISITS = NAMES.index("own_visits")


class _Answering(NamedTuple):
    """The weights in the form that each request needs."""

    network: Network
    prior: tuple[float, ...]  # the slopes, then the intercept
    uses_faded_counts: bool
    uses_own_visits: bool


class Counts(Ranker):
    """Without times, score = prior(the item's popularity) + lift(its counts, for candidates).

    On a timed log popularity changes with every visit, so a candidate's score is its lift alone.
    """

    score_kind = "logit"

    def __init__(self, data: Dataset, settings: CountsSettings) -> None:
        super().__init__(data, settings)
        self.timed = data.protocol.replayed
        has_contexts = "context0" in data.group_items
        used = {"context": has_contexts, "near": self.timed and has_places(data.item_columns)}
        self.situations = frozenset(name for name, is_used in used.items() if is_used)
        self.situated = self.timed or has_contexts
        self.network = CountsNetwork(len(NAMES if self.situated else PLAIN_COUNTS))
        self._new_items = NewItems()
        self._kept: _Answering | None = None

    def train(self, mode: bool = True) -> Self:
        """Weights change only between calls of `train` or `eval`."""
        self._kept = None
        return super().train(mode)

    @torch.no_grad()
    def _answering(self) -> _Answering:
        network, varies = self.network, self.network.varies.tolist()
        return _Answering(
            network=network.folded().native(),
            prior=(*network.prior.weight[0].tolist(), network.prior.bias.item()),
            uses_faded_counts=any(varies[count] for count in _FADED),
            uses_own_visits=varies[_OWN_VISITS],
        )

    @property
    def _weights(self) -> _Answering:
        if self._kept is None:
            self._kept = self._answering()
        return self._kept

    def phases(self, job: Job) -> list[Descent]:
        s, train, only_new = self.settings, job.index.data, job.new_items_only
        requests: ReplayedRequests | Rehearsals
        if self.timed:
            requests = ReplayedRequests(self.network, train, s, new_items_only=only_new)
        else:
            requests = Rehearsals(
                self.network, train, s, situated=self.situated, new_items_only=only_new
            )
        evidence = Descent(
            "evidence",
            epochs=EPOCHS if requests.steps else 0,
            batches=requests.batches,
            loss=requests.loss,
            optimizers=lambda: [adam(self.network.parameters(), s.evidence_rate)],
            start=requests.standardise,
            anneal=True,
            anneal_steps=True,
        )
        return [evidence]

    def scores(self, index: Index, groups: Groups) -> LinearScores | ShortlistScores:
        candidates = self._candidates(index, groups)
        whole = partial(self._whole, index, groups, candidates)
        if not self.timed or not 0 < len(candidates.items) * _SHORTLIST_SHARE < index.items:
            return whole()
        # A live log changes the prior with every visit, so the catalogue's would never be reused.
        items, places = np.unique(candidates.items, return_inverse=True)
        prior = _below_candidates(index.graph.popularity(items))
        shortlist = Lists(places, candidates.offsets, candidates.values)
        bias = prior
        if groups.near is not None:
            bias = prior + _nearness(index.graph, groups.near, items)
        theirs = LinearScores.of_bias(len(groups), self.tensor(bias), _over(prior, shortlist))
        most_owners = len(index.user_ids) + len(index.group_ids)
        ceiling = _BELOW_CANDIDATES + highest_score(float(np.log1p(most_owners)))
        return ShortlistScores(items, theirs, ceiling, whole)

    def linear_scores(self, index: Index, groups: Groups) -> LinearScores:
        """`scores`, in the form that others can be added to."""
        return self._whole(index, groups, self._candidates(index, groups))

    def _candidates(self, index: Index, groups: Groups) -> Lists:
        graph, groups = self._as_trained(index, groups)
        candidates = graph.lift(groups, self.settings.search, self._weights.network)
        if self.timed and groups.newcomers is not None:  # who may bring a new item
            return candidates.keep(owners_of(graph.popularity(candidates.items)) > 0)
        return candidates

    def _whole(self, index: Index, groups: Groups, candidates: Lists) -> LinearScores:
        prior = self._prior(index)
        boosts = _over(prior.cpu().numpy(), candidates) if self.timed else candidates
        scores = LinearScores.of_bias(len(groups), prior, boosts)
        if self.settings.item_traits:
            scores = self._new_items.placed(scores, index, self._as_trained(index, groups)[1])
        if groups.near is not None:
            nearness = _nearness(index.graph, groups.near, np.arange(index.items))
            scores.bias = scores.bias + self.tensor(nearness)
        return scores

    def explain(self, index: Index, groups: Groups, items: np.ndarray) -> Explanation:
        graph, groups = self._as_trained(index, groups)
        raw, scaled = self._count(graph, groups, raw=True), self._count(graph, groups)
        places = Lists(raw.items, raw.offsets).find(np.zeros(len(items), int), items, False)
        effects = iter(self._effects(scaled.counts, places[places >= 0]))
        varies = zip(NAMES, self.network.varies.tolist(), strict=False)
        shown = {name for family in FAMILIES.values() for name in family}
        shown -= {name for name, used in varies if name in FADED and self.timed and not used}
        explanation = Explanation(evidence=[], effects=(moved := []))
        for item, place in zip(items.tolist(), places.tolist(), strict=True):
            names = NAMES if place >= 0 else POPULARITY
            values = raw.counts[place] if place >= 0 else index.popularity[item]
            counts = dict(zip(names, values.tolist(), strict=False))
            evidence = {n: round(v, 4) for n, v in counts.items() if n in shown and v}
            if closeness := counts.get("close_to_here"):
                evidence["km_from_here"] = round(max(1 / closeness - 0.03, 0), 3)
            explanation.evidence.append(evidence)
            moved.append(next(effects) if place >= 0 else {})
        if groups.near is not None:
            nearness = _nearness(graph, groups.near, np.arange(index.items))
            for effect, gain in zip(moved, nearness[items] - np.median(nearness), strict=True):
                effect["near"] = effect.get("near", 0) + float(gain)
        return explanation

    def _effects(self, counts: Tensor, places: np.ndarray) -> list[dict[str, float]]:
        """How much lower each candidate would score if a family's counts were the typical one's."""
        if not len(places):
            return []
        counts = counts.to(self.device)
        chosen, names = counts[self.tensor(places)], NAMES[: counts.shape[1]]
        within = self.tensor(np.array([np.isin(names, family) for family in FAMILIES.values()]))
        without = torch.where(within, counts.sort(0).values[len(counts) // 2], chosen[:, None])
        lifts = self.network(without.flatten(0, 1)).view(len(chosen), -1)
        drops = (self.network(chosen)[:, None] - lifts).tolist()
        return [dict(zip(FAMILIES, row, strict=True)) for row in drops]

    def _count(self, graph: Graph, groups: Groups, *, raw: bool = False) -> Counted:
        return graph.count(groups, self.settings.search, situated=self.situated, raw=raw)

    def _as_trained(self, index: Index, groups: Groups) -> tuple[Graph, Groups]:
        """If no group returned in training, as when each booking has its own id, an earlier one of
        the same people counts as it did there: as a group that overlaps fully."""
        weights = self._weights
        graph = index.faded_graph() if weights.uses_faded_counts else index.graph
        if not weights.uses_own_visits:
            groups = replace(groups, ids=np.full(len(groups), -1))
        return graph, groups

    def _prior(self, index: Index) -> Tensor:
        if self.timed:
            return index.cached(_on_device, self.device, _below_candidates)
        return index.cached(_on_device, self.device, _learned_prior, self._weights.prior)


def _nearness(graph: Graph, near: tuple[float, float], items: np.ndarray) -> np.ndarray:
    """No log says where people stood when they asked, so this term is set and not learned: beyond
    a short walk, an item's odds fall with the cube of its distance."""
    if not graph.has_timeline:
        return np.zeros(len(items), np.float32)
    kilometres = np.nan_to_num(graph.kilometres_from(*near, items), nan=_UNPLACED_KILOMETRES)
    return np.float32(-1.5) * np.log1p(np.square(kilometres / np.float32(_WALK_KILOMETRES)))


def _on_device(index: Index, device: torch.device, rule: ItemRule, *arguments: Hashable) -> Tensor:
    return torch.from_numpy(index.graph.by_item.of(rule, *arguments)).to(device)


def _learned_prior(popularity: np.ndarray, weights: tuple[float, ...]) -> np.ndarray:
    """In float64, so that equal items tie whether they were scored together or apart."""
    counts, (*slopes, bias) = torch.from_numpy(popularity).double(), weights
    prior = (prior_inputs(counts) @ counts.new_tensor(slopes) + bias).float().numpy()
    return np.where(owners_of(popularity) > 0, prior, np.float32(COLD))


def _below_candidates(popularity: np.ndarray) -> np.ndarray:
    owners = owners_of(popularity)
    return np.where(owners > 0, np.log1p(owners) + np.float32(_BELOW_CANDIDATES), np.float32(COLD))


def _over(prior: np.ndarray, candidates: Lists) -> Lists:
    """The boosts that make each candidate's score its lift alone."""
    return candidates.with_values(candidates.values - prior[candidates.items])
