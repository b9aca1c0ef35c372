"""Ranks held-out visits: against the whole catalogue, or against their listed negatives."""

from functools import cached_property
from typing import Any

import numpy as np
import torch

from .. import ops
from ..data import Dataset, Index, Lists
from ..data.protocol import TEST
from ..errors import InputError
from ..models import Model
from ..models.baselines import Popular, Votes
from ..models.scores import row_blocks
from ..training import distributed
from .metrics import Ranks, intervals, means, per_case

KS = (10, 20, 50)
SELECTION = "ndcg@20"  # what early stopping and model choice go by
RELIABLE_GROUPS = 100
_SIZES = {"1": 1, "2": 2, "3": 3, "4-5": 5, "6-10": 10, "11+": np.inf}
_BATCH = 1024


class HeldOut:
    """The cases of one split. Under full ranking a case is a group with its distinct held-out
    items; under the sampled protocol it is one visit."""

    def __init__(
        self,
        data: Dataset,
        split: int,
        index: Index,
        new_items_only: bool = False,
        limit: int | None = None,
    ) -> None:
        self.index, self.new_items_only = index, new_items_only
        visits = data.group_items[data.group_items["split"] == split]
        groups, items = visits["owner"].to_numpy(), visits["item"].to_numpy()
        self.negatives = data.protocol.negatives if split == TEST else None
        case = np.arange(len(groups))
        if self.negatives is None:
            groups, case = np.unique(groups, return_inverse=True)
        self.groups = index.groups(groups)
        self.targets = Lists.of_pairs(case, items, (len(groups), index.items))
        if limit and len(groups) > limit:
            self._keep(np.sort(np.random.default_rng(0).choice(len(groups), limit, replace=False)))
        if new_items_only:
            self.targets = self.targets.keep(~self.repeats)
            del self.repeats
            self._keep(np.flatnonzero(self.targets.sizes))

    def _keep(self, cases: np.ndarray) -> None:
        self.groups, self.targets = self.groups.take(cases), self.targets.take(cases)
        self.negatives = self.negatives and self.negatives.take(cases)

    def __len__(self) -> int:
        return len(self.targets)

    @cached_property
    def repeats(self) -> np.ndarray:
        """Whether each target already stands in a member's history or the group's visits."""
        case, items = self.targets.owners(), self.targets.items
        members = self.groups.members.take(case)
        target = members.owners()
        had = self.index.histories.find(members.items, items[target]) >= 0
        own = self.index.visits.find(self.groups.ids[case], items) >= 0
        return own | (np.bincount(target[had], minlength=len(items)) > 0)

    @torch.no_grad()
    def ranks(self, model: Model, depth: int) -> Ranks:
        """Exact for every target that can reach the first `depth` places."""
        found = np.zeros((2, len(self.targets.items)), np.int64)
        entries = self.targets.with_values(np.arange(len(self.targets.items)))
        starts = range(0, len(self), _BATCH)[distributed.rank() :: distributed.size()]
        for start in starts:
            cases = np.arange(start, min(start + _BATCH, len(self)))
            if self.negatives is None:
                self._rank_fully(model, cases, entries, depth, 2 * depth, found)
            else:
                found[:, cases] = self._rank_sampled(model, cases, self.negatives)
        ops.check_errors()
        above, tied = np.sum(distributed.gather(found), 0)
        return Ranks(self.targets.owners(), above, tied, len(self))

    def _rank_fully(
        self, model: Model, cases: np.ndarray, entries: Lists, depth: int, k: int, found: np.ndarray
    ) -> None:
        groups, targets = self.groups.take(cases), entries.take(cases)
        seen = self.index.seen(groups) if self.new_items_only else None
        k = min(k, self.index.items)
        scores, items = (
            t.cpu().numpy() for t in model.scores(self.index, groups).top(k, excluded=seen)
        )
        listed = Lists(
            np.where(items < 0, self.index.items, items).ravel(), np.arange(len(cases) + 1) * k
        )
        place = listed.find(targets.owners(), targets.items, sorted_lists=False)
        # Runs of equal scores, in all the rankings laid end to end.
        fresh = np.ones(scores.shape, bool)
        fresh[:, 1:] = scores[:, 1:] != scores[:, :-1]
        starts = np.append(np.flatnonzero(fresh), fresh.size)
        run = np.searchsorted(starts, place, "right") - 1
        found[0, targets.values] = np.where(place < 0, depth, starts[run] % k)
        found[1, targets.values] = np.where(place < 0, 1, starts[run + 1] - starts[run])
        if k < self.index.items:  # ties that run past the end of the list need a longer one
            cut = cases[(scores[:, depth - 1] == scores[:, -1]) & (items[:, -1] >= 0)]
            for block in row_blocks(len(cut), 32 * k):
                self._rank_fully(model, cut[block], entries, depth, 8 * k, found)

    def _rank_sampled(self, model: Model, cases: np.ndarray, negatives: Lists) -> np.ndarray:
        """The model scores the whole catalogue and never sees the list."""
        scores, found = model.scores(self.index, self.groups.take(cases)), []
        for block in row_blocks(len(cases), self.index.items):
            dense, rivals = scores.dense(block).cpu().numpy(), negatives.take(cases[block])
            if np.isnan(dense).any():
                raise InputError("a score is NaN")
            if self.new_items_only:
                seen = self.index.seen(self.groups.take(cases[block]))
                dense[seen.owners(), seen.items] = -np.inf
            row = rivals.owners()
            own = dense[np.arange(len(dense)), self.targets.items[cases[block]]][row]
            theirs = dense[row, rivals.items]
            counts = (
                np.bincount(row[mask], minlength=len(dense))
                for mask in (theirs > own, theirs == own)
            )
            found.append(np.stack([next(counts), next(counts) + 1]))
        return np.hstack(found)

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
        ranks = self.ranks(model, max(ks))
        values = per_case(ranks, ks)
        band = np.searchsorted(list(_SIZES.values()), self.groups.members.sizes)
        baselines = {"popular": Popular, "votes": Votes}
        groups = len(np.unique(self.groups.ids))
        return means(values), {
            "protocol": "full ranking" if self.negatives is None else "sampled",
            "groups": groups,
            "reliable": groups >= RELIABLE_GROUPS,
            "share_in_histories": float(self.repeats.mean()),
            "intervals": intervals(values, self.groups.ids),
            "baselines": {
                name: means(per_case(self.ranks(kind(self.index.data, None), max(ks)), ks))
                for name, kind in baselines.items()
            },
            "by_group_size": {
                name: {"cases": int((band == i).sum()), **means(values, band == i)}
                for i, name in enumerate(_SIZES)
                if (band == i).any()
            },
            "repeat_items": means(per_case(ranks.only(self.repeats), ks)),
            "new_items": means(per_case(ranks.only(~self.repeats), ks)),
        }
