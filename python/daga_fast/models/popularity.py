"""Scores that follow the items' group visits, but for a few items of each group."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from ..data import Index, Lists
from .scores import LinearScores

Levels = Callable[[Index], np.ndarray]  # a score for each number of visits, which never falls


def visits_as_they_are(index: Index) -> np.ndarray:
    return np.arange(len(index.graph.items_by_visits()), dtype=np.float32)


def tie_breaks(index: Index) -> np.ndarray:
    """Popularity as a rank below 1/2, which float32 keeps apart beside a count."""
    ranks = np.cumsum(index.graph.items_by_visits() > 0)
    return ((ranks - 1) / (2 * ranks[-1])).astype(np.float32)


@dataclass
class PopularityScores:
    """An item's level, plus its boost. Ranks cost nothing for the items without one, which
    matters where the counts change with every request, as in a replay."""

    index: Index
    levels: Levels
    boosts: Lists  # no item is twice in a list
    device: torch.device

    def dense(self, rows: slice) -> Tensor:
        return self._whole.dense(rows)

    def top(
        self, k: int, closed: Tensor | None = None, excluded: Lists | None = None
    ) -> tuple[Tensor, Tensor]:
        return self._whole.top(k, closed, excluded)

    def places(self, answers: np.ndarray, excluded: Lists | None) -> tuple[np.ndarray, np.ndarray]:
        """For one answer of each group, how many items score higher, and how many the same.
        `excluded` are sorted lists of distinct items."""
        graph, levels, boosts = self.index.graph, self.index.cached(self.levels), self.boosts
        if excluded is not None:
            barred = excluded.with_values(np.full(len(excluded.items), -np.inf, np.float32))
            boosts = boosts.keep(excluded.find(boosts.owners(), boosts.items) < 0).merged(barred)
        entry = boosts.find(np.arange(len(answers)), answers, sorted_lists=False)
        own_boosts = np.append(np.asarray(boosts.values), np.float32(0))[entry]
        own = levels[graph.group_visits(answers)] + own_boosts
        group, plain = boosts.owners(), levels[graph.group_visits(boosts.items)]
        below = np.append(0, graph.items_by_visits().cumsum())

        def count(passes: np.ufunc, side: Literal["left", "right"]) -> np.ndarray:
            moved = passes(plain + boosts.values, own[group]) * 1 - passes(plain, own[group])
            unboosted = below[-1] - below[np.searchsorted(levels, own, side)]
            return unboosted + np.bincount(group, moved, len(answers)).astype(np.int64)

        above = count(np.greater, "right")
        return above, count(np.greater_equal, "left") - above

    @cached_property
    def _whole(self) -> LinearScores:
        bias = self.index.cached(_of_every_item, self.levels)
        boosts = self.boosts if len(self.boosts.items) else None
        return LinearScores.of_bias(
            len(self.boosts), torch.from_numpy(bias).to(self.device), boosts
        )


def _of_every_item(index: Index, levels: Levels) -> np.ndarray:
    return index.cached(levels)[index.graph.group_visits()]
