"""The top items for resolved requests, after every filter."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch

from .. import ops
from ..data import Groups, Index, Lists
from ..data.conditions import matches
from ..data.io.table import Table
from ..errors import InputError
from ..models.base import Model
from ..models.baselines import Popular
from .requests import Resolved, id_list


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


def titles(index: Index) -> pa.Array | None:
    columns = index.data.item_columns
    cells = columns.get("title") or columns.get("name")
    return None if cells is None else pa.array(cells, pa.string())


@torch.no_grad()
def top_items(
    model: Model,
    index: Index,
    found: Resolved,
    k: int,
    closed: np.ndarray | None,
    new_items_only: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Scores and items, [requests, k]; item -1 where none remains. A request that names nobody
    known gets the popular items, or from a rating model the best rated."""
    k, groups = min(k, index.items), found.groups
    mask = None if closed is None else model.tensor(closed)

    def top(scorer: Model, groups: Groups) -> tuple[np.ndarray, ...]:
        excluded = model.excluded(index, groups)
        if new_items_only and excluded is None:
            excluded = index.seen(groups)
        best = scorer.scores(index, groups).top(k, mask, excluded)
        return tuple(t.cpu().numpy() for t in best)

    scores, items = top(model, groups)
    if found.fallback and not model.rates:
        nobody = Groups(Lists.of([[]]), np.array([-1]))
        scores[found.fallback], items[found.fallback] = top(
            Popular(index.data, None).to(model.device), nobody
        )
    items[list(found.errors)] = -1
    ops.check_errors()
    return scores, items
