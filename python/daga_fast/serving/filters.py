"""Which items a request rules out."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..data import Index
from ..data.conditions import Matcher, Where, conditions
from ..data.ids import id_list, sample
from ..data.io import Table
from ..errors import InputError, UnknownIdWarning


@dataclass
class Filters:
    allow: Iterable[object] | None = None
    exclude: Iterable[object] = ()
    where: Where = ()

    def __post_init__(self) -> None:
        self._allowed = None if self.allow is None else id_list(self.allow)
        self._excluded, self._conditions = id_list(self.exclude), conditions(self.where)

    def closed(self, index: Index) -> tuple[np.ndarray | None, list[str]]:
        """The items that no group may get, and the listed ids that are unknown."""
        if self._allowed is None and not self._excluded and not self._conditions:
            return None, []
        closed = np.full(index.items, self._allowed is not None)
        lookup, unknown = index.item_ids.lookup, []
        for names, is_closed in ((self._allowed or [], False), (self._excluded, True)):
            codes = [lookup.get(name, index.items) for name in names]
            closed[[code for code in codes if code < index.items]] = is_closed
            unknown += [n for n, code in zip(names, codes, strict=True) if code >= index.items]
        for condition in self._conditions:
            matcher = index.cached_by_catalog(_items)
            if missing := matcher.unmatched(condition):
                message = f"no item has the {condition.column} {sample(missing, 10)}"
                warnings.warn(message, UnknownIdWarning, stacklevel=5)
            closed |= ~matcher.matches(condition)
        return closed, unknown


def _items(index: Index) -> Matcher:
    details = index.item_columns
    if not details:
        raise InputError("a filter needs an items table with that column in the training data")
    names = index.item_ids.names[: index.items].tolist()
    columns = [
        (cells + [""] * (len(names) - len(cells)))[: len(names)] for cells in details.values()
    ]
    header = ["item", *details]
    return Matcher(Table("the items table", header, [names, *columns], partial(_place, names)))


def _place(names: list[str], row: int) -> str:
    return f"item {names[row]!r}"
