"""Errors and ranking quality on held-out ratings."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from ..data import Dataset, Index
from ..data.protocol import VALIDATION
from ..data.rows import Rows
from ..models.ratings.ridge import by_owner, design, solve
from .metrics import intervals
from .ranking import RELIABLE_GROUPS

_DEPTH = 10
_SHRINK = 5.0  # ratings of the overall mean that each item and group starts with


def _held(data: Dataset, split: int, index: Index) -> tuple[Rows, np.ndarray]:
    ratings = data.group_ratings[data.group_ratings["split"] == split]
    return Rows.of_ratings(index, ratings), ratings["rating"].to_numpy(float)


def validation_errors(data: Dataset, index: Index) -> Callable[[Any], np.ndarray]:
    """Minus each validation rating's squared error, with the criteria known."""
    rows, truth = _held(data, VALIDATION, index)
    return lambda model: -((model.predict(index, rows) - truth) ** 2) if len(truth) else truth


def ndcg(groups: np.ndarray, gains: np.ndarray, scores: np.ndarray) -> float | None:
    """Of each group's held-out items among themselves, ties shared, where their gains differ."""
    rows = pd.DataFrame({"group": groups, "gain": gains, "score": scores})
    by_group = rows.groupby("group")
    totals = np.append(0, np.cumsum(1 / np.log2(np.arange(_DEPTH) + 2)))

    def dcg(column: str) -> pd.Series:
        first, last = (
            by_group[column].rank(m, ascending=False).to_numpy(int) for m in ("min", "max")
        )
        discount = (totals[last.clip(max=_DEPTH)] - totals[(first - 1).clip(max=_DEPTH)]) / (
            last - first + 1
        )
        return (rows["gain"] * discount).groupby(rows["group"]).sum()

    ratios = (dcg("score") / dcg("gain"))[by_group["gain"].nunique() > 1]
    return float(ratios.mean()) if len(ratios) else None


def _metrics(
    rows: Rows, truth: np.ndarray, known: np.ndarray, blind: np.ndarray, lowest: float
) -> dict[str, float]:
    metrics = {}
    for suffix, errors in (("", known - truth), ("_without_criteria", blind - truth)):
        metrics[f"rmse{suffix}"] = float(np.sqrt(np.mean(errors**2)))
        metrics[f"mae{suffix}"] = float(np.mean(np.abs(errors)))
    ranking = ndcg(rows.group, (truth - lowest).clip(0), blind)
    return metrics if ranking is None else {**metrics, f"ndcg@{_DEPTH}": ranking}


def _baselines(index: Index, rows: Rows) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each one's predictions with the criteria and without."""
    ratings = index.data.group_ratings
    train, mean = Rows.of_ratings(index, ratings), float(ratings["rating"].mean())
    centre = pd.DataFrame(train.criteria).mean().to_numpy()

    def items(some: Rows) -> list:
        return [(by_owner(some.item, index.items), _SHRINK)]

    def ids(some: Rows) -> list:
        return [
            *items(some),
            (by_owner(some.groups.ids[some.group], len(index.data.groups)), _SHRINK),
        ]

    def criteria(some: Rows) -> list:
        return [(by_owner(np.zeros(len(some), int), 1, np.nan_to_num(some.criteria - centre)), 1.0)]

    def fitted(blocks: Callable[[Rows], list]) -> np.ndarray:
        weights = solve(design(*blocks(train)), ratings[["rating"]].to_numpy() - mean)
        return (design(*blocks(rows)) @ weights)[:, 0] + mean

    by_item, by_ids = fitted(items), fitted(ids)
    return {
        "item-mean": (by_item, by_item),
        "ridge": (fitted(criteria) if len(centre) else by_ids, by_ids),
    }


def report(
    model: Any, data: Dataset, split: int, index: Index
) -> tuple[dict[str, float], dict[str, Any]]:
    """The metrics, and the details behind them."""
    if not (data.group_ratings["split"] == split).any():
        return {}, {}
    rows, truth = _held(data, split, index)
    known, blind = (model.predict(index, some) for some in (rows, rows.without_criteria()))
    lowest = float(index.data.group_ratings["rating"].min())
    squares = {"rmse": (known - truth) ** 2, "rmse_without_criteria": (blind - truth) ** 2}
    return _metrics(rows, truth, known, blind, lowest), {
        "ratings": len(rows),
        "reliable": len(rows) >= RELIABLE_GROUPS,
        "intervals": {n: np.sqrt(b).tolist() for n, b in intervals(squares, rows.group).items()},
        "baselines": {
            n: _metrics(rows, truth, *p, lowest) for n, p in _baselines(index, rows).items()
        },
    }
