"""What follows from each item's own popularity, kept up to date at the cost of the new visits."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

# From some items' popularity and any further arguments, to a row for each of those items.
ItemRule = Callable[..., np.ndarray]


class _Kept(NamedTuple):
    arguments: tuple[Hashable, ...]
    rows: np.ndarray  # with room for more items


class ItemTables:
    """One table for each rule. They change in place, so nothing may read during `redo`."""

    def __init__(self, popularity: Callable[..., np.ndarray]) -> None:
        """`popularity(items=...)` gives the counts of those items, or of all for None."""
        self._popularity, self._items = popularity, 0
        self._kept: dict[ItemRule, _Kept] = {}

    def of(self, rule: ItemRule, *arguments: Hashable) -> np.ndarray:
        kept = self._kept.get(rule)
        if kept is None or kept.arguments != arguments:
            rows = rule(self._popularity(items=None), *arguments)
            room = np.empty_like(rows, shape=(len(rows) // 8 + 16, *rows.shape[1:]))
            kept = self._kept[rule] = _Kept(arguments, np.concatenate([rows, room]))
        return kept.rows[: self._items]

    def grow(self, items: int) -> None:
        before, self._items = self._items, items
        self._kept = {rule: kept for rule, kept in self._kept.items() if len(kept.rows) >= items}
        if items > before:
            self.redo(np.arange(before, items))

    def redo(self, items: np.ndarray) -> None:
        """After the popularity of these items has changed."""
        if self._kept:
            popularity = self._popularity(items=items)
            for rule, kept in self._kept.items():
                kept.rows[items] = rule(popularity, *kept.arguments)
