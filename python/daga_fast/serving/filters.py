"""Which items a request rules out."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ..data import Index
from ..data.conditions import matches
from ..data.ids import id_list
from ..data.io.table import Table
from ..errors import InputError


@dataclass
class Filters:
    allow: Iterable[object] | None = None
    exclude: Iterable[object] = ()
    where: Sequence[str] | Mapping[str, object] | str = ()

    def closed(self, index: Index) -> tuple[np.ndarray | None, list[str]]:
        """The items that no group may get, and the listed ids that are unknown."""
        where = self.where
        conditions = (
            [f"{c}={v}" for c, v in where.items()] if isinstance(where, Mapping) else id_list(where)
        )
        excluded, lookup = id_list(self.exclude), index.data.items.lookup
        if self.allow is None and not excluded and not conditions:
            return None, []
        allowed = [] if self.allow is None else id_list(self.allow)
        closed = np.full(index.items, self.allow is not None)
        closed[[lookup[item] for item in allowed if item in lookup]] = False
        closed[[lookup[item] for item in excluded if item in lookup]] = True
        for condition in conditions:
            closed |= ~matches(index.cached(_items_table), condition)
        return closed, [item for item in allowed + excluded if item not in lookup]


def _items_table(index: Index) -> Table:
    data = index.data
    if not data.item_columns:
        raise InputError("a filter needs an items table with that column in the training data")
    cells = pa.table({"item": data.items.array, **data.item_columns})
    return Table("the items table", cells, {}, lambda row: f"item {data.items.names[row]!r}")
