"""A model's scores for some groups against the whole catalogue, which are never all stored."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from ..data import Lists
from ..ops import catalog_topk
from ..ops.topk import pruned_topk
from ..runtime import raise_nan_score

DENSE_SCORES = 1 << 23  # at a time


class Scores(Protocol):
    def dense(self, rows: slice) -> Tensor:
        """[rows, items]"""

    def top(
        self, k: int, closed: Tensor | None = None, excluded: Lists | None = None
    ) -> tuple[Tensor, Tensor]:
        """As `catalog_topk`. `closed` marks the items that no group may get."""


class Corrections(NamedTuple):
    """Boosts of zero or less that are costly, and so made only where they can change a list."""

    items: np.ndarray  # [items]: whether an item has one
    boosts: Callable[[], Lists]


@dataclass
class LinearScores:
    """x @ table.T + bias, plus the boosts of a few items for each group."""

    x: Tensor
    table: Tensor
    bias: Tensor
    boosts: Lists | None = None
    norms: Tensor | None = None  # of the table's rows, where boosts outweigh the products
    corrections: Corrections | None = None

    @classmethod
    def of_bias(cls, groups: int, bias: Tensor, boosts: Lists | None = None) -> "LinearScores":
        zeros = bias.new_zeros(len(bias))
        return cls(bias.new_zeros(groups, 1), zeros[:, None], bias, boosts, zeros)

    @cached_property
    def _corrected(self) -> "LinearScores":
        assert self.corrections is not None
        more = self.corrections.boosts()
        boosts = more if self.boosts is None else self.boosts.merged(more)
        return replace(self, boosts=boosts, corrections=None)

    def dense(self, rows: slice) -> Tensor:
        if self.corrections is not None:
            return self._corrected.dense(rows)
        scores = torch.addmm(self.bias, self.x[rows], self.table.T)
        if self.boosts is not None:
            _add(scores, self.boosts.take(np.arange(len(self.x))[rows]))
        return scores

    def top(
        self, k: int, closed: Tensor | None = None, excluded: Lists | None = None
    ) -> tuple[Tensor, Tensor]:
        if self.corrections is not None:
            scores, items = replace(self, corrections=None).top(k, closed, excluded)
            listed = items.cpu().numpy()
            if self.corrections.items[listed[listed >= 0]].any():
                return self._corrected.top(k, closed, excluded)
            return scores, items
        bias = self.bias if closed is None else self.bias.masked_fill(closed, -torch.inf)
        lists = self.boosts
        if excluded is not None:
            lists = _barred(excluded) if lists is None else lists.merged(_barred(excluded))
        if lists is None:
            return catalog_topk(self.x, self.table, bias, k)
        boosts = torch.from_numpy(lists.values).to(bias.device)
        arguments = self.x, self.table, bias, k, *lists.on(bias.device)
        if self.norms is None:
            return catalog_topk(*arguments, boosts=boosts)
        return pruned_topk(*arguments, boosts, self.norms)


@dataclass
class ShortlistScores:
    """Scores whose top nearly always lies among a few items, and then costs only those."""

    items: np.ndarray  # sorted, and at least one
    theirs: LinearScores  # as if they were the catalogue
    ceiling: float  # which no other item's score passes
    make_whole: Callable[[], LinearScores]

    @cached_property
    def whole(self) -> LinearScores:
        return self.make_whole()

    def dense(self, rows: slice) -> Tensor:
        return self.whole.dense(rows)

    def top(
        self, k: int, closed: Tensor | None = None, excluded: Lists | None = None
    ) -> tuple[Tensor, Tensor]:
        items = torch.from_numpy(self.items).to(self.theirs.bias.device)
        scores, places = self.theirs.top(
            k,
            None if closed is None else closed[items],
            None if excluded is None else self._renumbered(excluded),
        )
        if (scores[:, -1] > self.ceiling).all():
            return scores, items[places]
        return self.whole.top(k, closed, excluded)

    def _renumbered(self, lists: Lists) -> Lists:
        places = np.searchsorted(self.items, lists.items).clip(max=len(self.items) - 1)
        return Lists(places, lists.offsets).keep(self.items[places] == lists.items)


@dataclass
class ComputedScores:
    """Any other form, a few groups at a time."""

    dense: Callable[[slice], Tensor]
    groups: int
    items: int

    def top(
        self, k: int, closed: Tensor | None = None, excluded: Lists | None = None
    ) -> tuple[Tensor, Tensor]:
        parts = []
        for rows in row_blocks(self.groups, self.items):
            scores = self.dense(rows)
            if scores.isnan().any():
                raise_nan_score()
            if closed is not None:
                scores = scores.masked_fill(closed, -torch.inf)
            if excluded is not None:
                _add(scores, _barred(excluded.take(np.arange(self.groups)[rows])))
            scores = torch.nn.functional.pad(scores, (0, max(k - self.items, 0)), value=-torch.inf)
            best, items = scores.topk(k)
            parts.append((best, items.masked_fill(best == -torch.inf, -1)))
        return torch.cat([p[0] for p in parts]), torch.cat([p[1] for p in parts])


def row_blocks(rows: int, items: int) -> list[slice]:
    step = max(DENSE_SCORES // items, 1)
    return [slice(start, min(start + step, rows)) for start in range(0, rows, step)]


def _barred(lists: Lists) -> Lists:
    return lists.with_values(np.full(len(lists.items), -np.inf, np.float32))


def _add(scores: Tensor, lists: Lists) -> None:
    arrays = lists.owners(), lists.items, lists.values
    rows, items, values = (torch.from_numpy(a).to(scores.device) for a in arrays)
    scores.index_put_((rows, items), values, accumulate=True)
