"""Judges a model on held-out visits."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from .. import ops
from ..data import Dataset, Index, Lists
from ..data.additions import columns_of
from ..data.cases import cases_of
from ..data.protocol import TEST
from ..data.replay import Replay
from ..models import Model, NoSettings
from ..models.baselines import Popular, Recent, Votes
from ..training import distributed
from .metrics import Ranks, intervals, means, per_case
from .ranks import best_items, from_all_scores, from_top_items

KS = (10, 20, 50)
SELECTION = "ndcg@20"  # what early stopping and model choice go by
RELIABLE_GROUPS = 100
_MOST_REPLAYED = 10_000  # requests, drawn at random
_SIZES = {"1": 1, "2": 2, "3": 3, "4-5": 5, "6-10": 10, "11+": np.inf}
_BATCH = 1024


class HeldOut:
    """The cases of one split.

    Under full ranking a case is a group with its distinct held-out items, judged from `index`.
    Under the sampled protocol it is one visit. On a timed log it is one visit too, which knows all
    that came before it or, with `day_old`, before its day.
    """

    def __init__(
        self,
        data: Dataset,
        split: int,
        index: Index,
        new_items_only: bool = False,
        limit: int | None = None,
        *,
        day_old: bool = False,
    ) -> None:
        self.index, self.new_items_only, self.day_old = index, new_items_only, day_old
        self.negatives = data.protocol.negatives if split == TEST else None
        self._data, self._split, known = data, split, data.up_to(split)
        self._replay = Replay(known) if data.protocol.replayed else None
        visits = columns_of(known.group_items[known.group_items["split"] == split])
        each_visit = self.negatives is not None or self._replay is not None
        self.groups, self.targets = cases_of(data, visits, each_visit=each_visit)
        self.limit = (limit or _MOST_REPLAYED) if self._replay else limit
        if self.limit and len(self) > self.limit:
            rng = np.random.default_rng(0)
            self._keep(np.sort(rng.choice(len(self), self.limit, replace=False)))
        if new_items_only:
            self.targets = self.targets.keep(~self.repeats)
            del self.repeats
            self._keep(np.flatnonzero(self.targets.sizes))

    def _keep(self, cases: np.ndarray) -> None:
        self.groups, self.targets = self.groups.take(cases), self.targets.take(cases)
        self.negatives = self.negatives and self.negatives.take(cases)

    def __len__(self) -> int:
        return len(self.targets)

    def _batches(self) -> Iterator[tuple[Index, np.ndarray, np.ndarray]]:
        """What some cases know, those cases, and the entries of their targets."""
        states: Any = [(self.index, np.arange(len(self)))]
        if self._replay and (times := self.groups.times) is not None:
            states = self._replay.states(
                self._replay.start_of_day(times) if self.day_old else times
            )
        entries = self.targets.with_values(np.arange(len(self.targets.items)))
        for index, cases in states:
            for start in range(0, len(cases), _BATCH):
                some = cases[start : start + _BATCH]
                yield index, some, np.asarray(entries.take(some).values)

    @cached_property
    def repeats(self) -> np.ndarray:
        """Whether each target already stands in a member's history or the group's visits."""
        found = np.zeros(len(self.targets.items), bool)
        for index, cases, entries in self._batches():
            targets, seen = self.targets.take(cases), index.seen(self.groups.take(cases))
            found[entries] = seen.find(targets.owners(), targets.items) >= 0
        return found

    def ranks(self, model: Model, depth: int) -> Ranks:
        """Exact for every target that can reach the first `depth` places."""
        return self.ranks_of([model], depth)[0]

    @torch.no_grad()
    def ranks_of(self, models: Sequence[Model], depth: int) -> list[Ranks]:
        found = np.zeros((len(models), 2, len(self.targets.items)), np.int64)
        for number, (index, cases, entries) in enumerate(self._batches()):
            if number % distributed.size() != distributed.rank():
                continue
            groups, targets = self.groups.take(cases), self.targets.take(cases)
            negatives, only_new = self.negatives and self.negatives.take(cases), self.new_items_only
            for places, model in zip(found, models, strict=True):
                # A baseline's many ties would make a short list for one request grow and grow.
                if negatives is not None or (self._replay and model.score_kind == "plain"):
                    places[:, entries] = from_all_scores(
                        model, index, groups, targets.items, negatives=negatives, only_new=only_new
                    )
                else:
                    places[:, entries] = from_top_items(
                        model, index, groups, targets, depth=depth, only_new=only_new
                    )
        ops.check_errors()
        every = np.sum(distributed.gather(found), 0)
        return [Ranks(self.targets.owners(), above, tied, len(self)) for above, tied in every]

    def rankings(self, model: Model, depth: int) -> Iterator[tuple[np.ndarray, Lists]]:
        """Some cases at a time, with the first `depth` of the items that each is judged among."""
        for index, cases, _ in self._batches():
            among = self.negatives and self.targets.take(cases).merged(self.negatives.take(cases))
            groups, only_new = self.groups.take(cases), self.new_items_only
            yield cases, best_items(model, index, groups, among, depth=depth, only_new=only_new)

    def values(self, model: Model) -> np.ndarray:
        """Each case's SELECTION metric."""
        if not len(self):
            return np.zeros(0)
        depth = int(SELECTION.split("@")[1])
        return per_case(self.ranks(model, depth), (depth,))[SELECTION]

    def report(
        self, model: Model, ks: tuple[int, ...] = KS
    ) -> tuple[dict[str, float], dict[str, Any]]:
        """The metrics, and the details behind them."""
        if not len(self):
            return {}, {}
        ranks, baselines = self._beside_baselines(model, ks)
        values = per_case(ranks, ks)
        band = np.searchsorted(list(_SIZES.values()), self.groups.members.sizes)
        groups = len(np.unique(self.groups.ids))
        protocol = "replay" if self._replay else "sampled" if self.negatives else "full ranking"
        details = {
            "protocol": protocol,
            "groups": groups,
            "cases": len(self),
            "reliable": groups >= RELIABLE_GROUPS,
            "share_in_histories": float(self.repeats.mean()),
            "intervals": intervals(values, self.groups.ids),
            "baselines": baselines,
            "by_group_size": {
                name: {"cases": int((band == i).sum()), **means(values, band == i)}
                for i, name in enumerate(_SIZES)
                if (band == i).any()
            },
            "repeat_items": means(per_case(ranks.only(self.repeats), ks)),
            "new_items": means(per_case(ranks.only(~self.repeats), ks)),
        }
        if self._replay:
            stale = HeldOut(
                self._data, self._split, self.index, self.new_items_only, self.limit, day_old=True
            )
            ranks, baselines = stale._beside_baselines(model, ks)
            details["day_old"] = {**means(per_case(ranks, ks)), "baselines": baselines}
        return means(values), details

    def _beside_baselines(
        self, model: Model, ks: tuple[int, ...]
    ) -> tuple[Ranks, dict[str, dict[str, float]]]:
        kinds: dict[str, type[Model]] = {"popular": Popular, "votes": Votes}
        if self._replay:
            kinds["recent"] = Recent
        baselines = [kind(self._data, NoSettings()) for kind in kinds.values()]
        ours, *theirs = self.ranks_of([model, *baselines], max(ks))
        metrics = (means(per_case(ranks, ks)) for ranks in theirs)
        return ours, dict(zip(kinds, metrics, strict=True))
