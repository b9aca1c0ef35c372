"""The top items for resolved requests, after every filter."""

import numpy as np
import torch

from .. import ops
from ..data import Groups, Index, Lists
from ..errors import InputError
from ..models import Model, Rater
from ..models.baselines import Popular
from .requests import Resolved


def titles(index: Index, items: np.ndarray) -> list[str] | None:
    cells = index.item_columns.get("title") or index.item_columns.get("name")
    return None if cells is None else [cells[item] for item in items.tolist()]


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
    if groups.newcomers is not None and isinstance(model, Rater):
        raise InputError("a rating model takes no newcomers, who have no ratings")
    mask = None if closed is None else model.tensor(closed)

    def top(scorer: Model, groups: Groups) -> tuple[np.ndarray, ...]:
        excluded = model.excluded(index, groups) if isinstance(model, Rater) else None
        if new_items_only and excluded is None:
            excluded = index.seen(groups)
        best = scorer.scores(index, groups).top(k, mask, excluded)
        return tuple(t.cpu().numpy() for t in best)

    scores, items = top(model, groups)
    if found.fallback and not isinstance(model, Rater):
        nobody = Groups(Lists.of([[]]), np.array([-1]))
        scores[found.fallback], items[found.fallback] = top(
            Popular(index.data, None).to(model.device), nobody
        )
    items[list(found.errors)] = -1
    ops.check_errors()
    return scores, items
