"""NDCG, Recall and HR with ties shared: each is its mean over every order of the tied items."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

RESAMPLES = 500


@dataclass
class Ranks:
    """Where each relevant item stands in its case's ranking."""

    case: np.ndarray
    above: np.ndarray  # items that score higher
    tied: np.ndarray  # items that score the same, itself included
    cases: int

    def only(self, wanted: np.ndarray) -> "Ranks":
        return Ranks(self.case[wanted], self.above[wanted], self.tied[wanted], self.cases)


def _first_places(k: int) -> np.ndarray:
    """The summed discounts of the first 0, 1, ... k places."""
    return np.append(0, np.cumsum(1 / np.log2(np.arange(k) + 2)))


def shared_discount(above: np.ndarray, tied: np.ndarray, k: int) -> np.ndarray:
    """NDCG@k's discount for items with so many `above` them: the mean over their tie's places."""
    sums = _first_places(k)
    return (sums[np.minimum(above + tied, k)] - sums[np.minimum(above, k)]) / tied


def per_case(ranks: Ranks, ks: tuple[int, ...]) -> dict[str, np.ndarray]:
    """Each metric of each case; NaN for a case with no relevant item."""

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(ranks.case, values, ranks.cases)

    relevant = total(np.ones(len(ranks.case)))
    results = {}
    with np.errstate(divide="ignore", invalid="ignore"):
        for k in ks:
            first, last = np.minimum(ranks.above, k), np.minimum(ranks.above + ranks.tied, k)
            places, best = last - first, np.minimum(relevant, k).astype(int)
            discounts = shared_discount(ranks.above, ranks.tied, k)
            results[f"ndcg@{k}"] = total(discounts) / _first_places(k)[best]
            results[f"recall@{k}"] = total(places / ranks.tied) / best
            # Only one block of ties can straddle k. It misses if every relevant item in it does.
            split = (places > 0) & (places < ranks.tied)
            count = total(split)
            size, outside = (
                total(n * split) / count.clip(1) for n in (ranks.tied, ranks.tied - places)
            )
            log_miss = _log_ways(outside, count) - _log_ways(size, count)
            miss = np.where(
                (total(places == ranks.tied) > 0) | (count > outside), 0, np.exp(log_miss)
            )
            results[f"hr@{k}"] = np.where(relevant > 0, 1 - miss, np.nan)
    return results


def _log_ways(n: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    return gammaln(n + 1) - gammaln(n - drawn + 1)


def means(
    values: dict[str, np.ndarray], wanted: np.ndarray | slice = slice(None)
) -> dict[str, float]:
    """Empty if no case counts."""
    kept = {name: v[wanted][~np.isnan(v[wanted])] for name, v in values.items()}
    return {name: float(v.mean()) for name, v in kept.items() if len(v)}


def intervals(values: dict[str, np.ndarray], groups: np.ndarray) -> dict[str, list[float]]:
    """95% bootstrap intervals of the means. Groups are resampled, as their cases go together."""
    distinct, group = np.unique(groups, return_inverse=True)
    sums = np.stack([np.bincount(group, v) for v in (*values.values(), np.ones(len(group)))], 1)
    rng, count = np.random.default_rng(0), len(distinct)
    weights = (
        np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(RESAMPLES)
    )
    draws = np.stack([np.einsum("g,gm->m", w.astype(float), sums) for w in weights])
    bounds = np.quantile(draws[:, :-1] / draws[:, -1:], [0.025, 0.975], axis=0)
    return dict(zip(values, bounds.T.tolist(), strict=True))
