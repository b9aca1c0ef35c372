"""Errors and ranking quality on held-out ratings."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from ..data import Dataset, Index
from ..data.protocol import VALIDATION
from ..data.rows import Rows
from ..models.ratings import baselines
from .metrics import intervals, shared_discount
from .ranking import RELIABLE_GROUPS

_DEPTH = 10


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

    def dcg(column: str) -> pd.Series:
        first, last = (
            by_group[column].rank(m, ascending=False).to_numpy(int) for m in ("min", "max")
        )
        discounts = shared_discount(above=first - 1, tied=last - first + 1, k=_DEPTH)
        return (rows["gain"] * discounts).groupby(rows["group"]).sum()

    ratios = (dcg("score") / dcg("gain"))[by_group["gain"].nunique() > 1]
    return float(ratios.mean()) if len(ratios) else None


def against_chance(groups: np.ndarray, gains: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    """A group holds out few items, so any order of them has a high NDCG. `above_chance` is 0 for
    a random order, 1 for the best, and about -1 for the worst."""
    reached, chance = ndcg(groups, gains, scores), ndcg(groups, gains, np.zeros(len(gains)))
    if reached is None or chance is None:
        return {}
    above = (reached - chance) / (1 - chance)
    return {f"ndcg@{_DEPTH}": reached, "chance": chance, "above_chance": above}


def _metrics(
    rows: Rows, truth: np.ndarray, known: np.ndarray, blind: np.ndarray, lowest: float
) -> dict[str, float]:
    metrics = {}
    for suffix, errors in (("", known - truth), ("_without_criteria", blind - truth)):
        metrics[f"rmse{suffix}"] = float(np.sqrt(np.mean(errors**2)))
        metrics[f"mae{suffix}"] = float(np.mean(np.abs(errors)))
    ranking = ndcg(rows.group, (truth - lowest).clip(0), blind)
    return metrics if ranking is None else {**metrics, f"ndcg@{_DEPTH}": ranking}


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
        "ranking": against_chance(rows.group, (truth - lowest).clip(0), blind),
        "baselines": {
            n: _metrics(rows, truth, *p, lowest)
            for n, p in baselines.predictions(index, rows).items()
        },
    }
