"""Exact counts for each (group, candidate item), from csrc/evidence."""

import importlib

import numpy as np
import torch
from torch import Tensor

from ...data import Groups, Index, Lists
from ...runtime import empty

_native = importlib.import_module("daga_fast._evidence")
NAMES: list[str] = _native.NAMES

# Longer lists are cut, which bounds the work for a group whatever the data.
MAX_HISTORY = 2048  # items of a user or a group: the most visited, then the most recent
MAX_GROUPS = 1024  # groups of a user, evenly spaced
MAX_OWNERS = 256  # users or groups of an item, evenly spaced
MAX_MEMBERS = 1024  # members of a group, evenly spaced


def _strongest(lists: Lists) -> Lists:
    if not len(lists) or lists.sizes.max() <= MAX_HISTORY:
        return lists
    keep = np.ones(len(lists.items), bool)
    for owner in np.flatnonzero(lists.sizes > MAX_HISTORY):
        begin, end = lists.offsets[owner : owner + 2]
        order = np.argsort(-lists.values[begin:end], kind="stable")  # type: ignore[index]
        keep[begin + order[MAX_HISTORY:]] = False
    return lists.keep(keep)


def _passed(lists: Lists) -> tuple:
    complex_values = lists.values is not None and lists.values.dtype.kind == "c"
    return lists.items, lists.offsets, lists.values if complex_values else None


class Evidence:
    """Get one with `index.cached(Evidence)`."""

    def __init__(self, index: Index) -> None:
        items, visits, histories = index.items, index.visits, index.histories

        def owners(lists: Lists) -> Lists:
            pattern = lists.with_values(np.ones(len(lists.items), bool)).matrix(items)
            return Lists.of_matrix(pattern.T.tocsr()).with_values(None).thinned(MAX_OWNERS)

        def total(lists: Lists, weights: np.ndarray | None = None) -> np.ndarray:
            return np.bincount(lists.items, weights, items)

        counts = np.asarray(visits.values)
        columns = (
            total(histories),
            total(visits),
            total(visits, counts.real),
            total(visits, counts.imag),
        )
        self.popularity = np.stack(columns, 1).astype(np.float32)
        self.cold = self.popularity[:, :2].sum(1) == 0
        lists = [
            index.data.members,
            _strongest(visits),
            _strongest(histories),
            _strongest(index.company),
            Lists.of_matrix(index.memberships).thinned(MAX_GROUPS),
            owners(histories),
            owners(visits),
        ]
        self._native = _native.Evidence([_passed(one) for one in lists], self.popularity)

    def count(
        self, index: Index, groups: Groups, extra: int, raw: bool = False
    ) -> tuple[Lists, Tensor]:
        """Each group's candidates, and their counts [candidates, len(NAMES)] on a log scale.

        Candidates are the items of the members and of overlapping groups, and those that most
        often occur with them: `extra`, and four more for each item that the group has visited.
        """
        groups = groups.thinned(MAX_MEMBERS)
        own, rows = None, groups.members.items
        if groups.newcomers is not None:
            own, rows = _passed(_strongest(index.member_histories(groups))), np.arange(len(rows))

        def allocate(candidates: int) -> np.ndarray:
            return empty(_FLOAT, (candidates, len(NAMES))).numpy()

        items, offsets, counts = self._native.count(
            _passed(groups.members),
            groups.ids,
            rows,
            own,
            extra,
            raw,
            torch.get_num_threads(),
            allocate,
        )
        return Lists(items, offsets), torch.from_numpy(counts)


_FLOAT = torch.zeros(0, dtype=torch.float32, device="cpu")
