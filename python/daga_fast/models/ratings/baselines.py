"""Simple rating predictors, which every report shows beside the model."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from ...data import Index
from ...data.rows import Rows
from .people import mean_ratings
from .ridge import by_owner, design, solve

_SHRINK = 5.0  # ratings of the overall mean that each item and group starts with

Blocks = list[tuple[csr_array, float]]


class Predictions(NamedTuple):
    with_criteria: np.ndarray
    without_criteria: np.ndarray


def predictions(index: Index, rows: Rows) -> dict[str, Predictions]:
    """By name. `context-ridge` needs contexts, and `members-mean` members' own ratings."""
    ratings = index.data.group_ratings
    train, mean = Rows.of_ratings(index, ratings), float(ratings["rating"].mean())
    centre, groups = pd.DataFrame(train.criteria).mean().to_numpy(), len(index.group_ids)

    def items(some: Rows) -> Blocks:
        return [(by_owner(some.item, index.items), _SHRINK)]

    def ids(some: Rows) -> Blocks:
        return [*items(some), (by_owner(some.group_ids, groups), _SHRINK)]

    def criteria(some: Rows) -> Blocks:
        return [(by_owner(np.zeros(len(some), int), 1, np.nan_to_num(some.criteria - centre)), 1.0)]

    def contexts(some: Rows) -> Blocks:
        blocks = ids(some)
        for codes, values in zip(some.contexts.T, index.contexts.values(), strict=True):
            size = len(values)
            blocks.append((by_owner(codes, size), _SHRINK))
            for owners, count in ((some.item, index.items), (some.group_ids, groups)):
                cells = np.where(codes < 0, -1, owners * size + codes)
                blocks.append((by_owner(cells, count * size), 2 * _SHRINK))
        return blocks

    def fitted(*parts: Callable[[Rows], Blocks]) -> np.ndarray:
        known, asked = (design(*(b for part in parts for b in part(r))) for r in (train, rows))
        return (asked @ solve(known, ratings[["rating"]].to_numpy() - mean))[:, 0] + mean

    by_item, by_ids = fitted(items), fitted(ids)
    found = {
        "item-mean": Predictions(by_item, by_item),
        "ridge": Predictions(fitted(criteria) if len(centre) else by_ids, by_ids),
    }
    if index.contexts:
        blind = fitted(contexts)
        informed = fitted(contexts, criteria) if len(centre) else blind
        found["context-ridge"] = Predictions(informed, blind)
    if len(index.cached(mean_ratings).items):
        by_members = _members_mean(index, rows, by_item)
        found["members-mean"] = Predictions(by_members, by_members)
    return found


def _members_mean(index: Index, rows: Rows, otherwise: np.ndarray) -> np.ndarray:
    """Of the members who have rated the item."""
    rated, members = index.cached(mean_ratings), rows.groups.members.take(rows.group)
    entries = rated.find(members.items, rows.item[members.owners()])
    row, ratings = members.owners()[entries >= 0], rated.values[entries[entries >= 0]]  # type: ignore[index]
    counts, totals = (np.bincount(row, values, len(rows)) for values in (None, ratings))
    return np.where(counts > 0, totals / counts.clip(1), otherwise)
