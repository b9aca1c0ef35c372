"""The top items for resolved requests, after every filter."""

import numpy as np
import pyarrow as pa
import torch

from .. import ops
from ..data import Groups, Index, Lists
from ..models.base import Model
from ..models.baselines import Popular
from .requests import Resolved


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
