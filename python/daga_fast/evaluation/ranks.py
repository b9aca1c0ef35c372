"""Where a model puts the answers of some cases, with ties counted."""

from typing import NamedTuple

import numpy as np
import torch

from ..data import Groups, Index, Lists
from ..errors import InputError
from ..models import Model
from ..models.popularity import PopularityScores
from ..models.scores import row_blocks


class Places(NamedTuple):
    """For each answer."""

    above: np.ndarray  # items that score higher
    tied: np.ndarray  # items that score the same, itself included


def from_top_items(
    model: Model, index: Index, groups: Groups, answers: Lists, *, depth: int, only_new: bool
) -> Places:
    """Against the whole catalogue. Exact for every answer that can reach the first `depth`."""
    found = Places(*np.zeros((2, len(answers.items)), np.int64))
    waiting = [(np.arange(len(groups)), 2 * depth)]
    entries = answers.with_values(np.arange(len(answers.items)))
    while waiting:
        cases, k = waiting.pop()
        some, targets, k = groups.take(cases), entries.take(cases), min(k, index.items)
        seen = index.seen(some) if only_new else None
        scores, items = (t.cpu().numpy() for t in model.scores(index, some).top(k, excluded=seen))
        listed = Lists(
            np.where(items < 0, index.items, items).ravel(), np.arange(len(cases) + 1) * k
        )
        place = listed.find(targets.owners(), targets.items, sorted_lists=False)
        # Runs of equal scores, in all the rankings laid end to end.
        fresh = np.ones(scores.shape, bool)
        fresh[:, 1:] = scores[:, 1:] != scores[:, :-1]
        starts = np.append(np.flatnonzero(fresh), fresh.size)
        run = np.searchsorted(starts, place, "right") - 1
        found.above[targets.values] = np.where(place < 0, depth, starts[run] % k)
        found.tied[targets.values] = np.where(place < 0, 1, starts[run + 1] - starts[run])
        if k < index.items:  # ties that run past the end of the list need a longer one
            cut = cases[(scores[:, depth - 1] == scores[:, -1]) & (items[:, -1] >= 0)]
            waiting += [(cut[block], 8 * k) for block in row_blocks(len(cut), 32 * k)]
    return found


def from_all_scores(
    model: Model,
    index: Index,
    groups: Groups,
    answers: np.ndarray,
    *,
    negatives: Lists | None,
    only_new: bool,
) -> Places:
    """For one answer a case: against its listed negatives, which the model never sees, or without
    any against the whole catalogue."""
    scores, found = model.scores(index, groups), Places(*np.zeros((2, len(groups)), np.int64))
    if negatives is None and isinstance(scores, PopularityScores):
        return Places(*scores.places(answers, index.seen(groups) if only_new else None))
    for block in row_blocks(len(groups), index.items):
        dense, cases = scores.dense(block).cpu().numpy(), np.arange(block.start, block.stop)
        if np.isnan(dense).any():
            raise InputError("a score is NaN")
        if only_new:
            seen = index.seen(groups.take(cases))
            dense[seen.owners(), seen.items] = -np.inf
        own = dense[np.arange(len(dense)), answers[block]]
        if negatives is None:
            found.above[block] = np.count_nonzero(dense > own[:, None], axis=1)
            found.tied[block] = np.count_nonzero(dense == own[:, None], axis=1)
            continue
        rivals = negatives.take(cases)
        row = rivals.owners()
        theirs = dense[row, rivals.items]
        found.above[block] = np.bincount(row[theirs > own[row]], minlength=len(dense))
        found.tied[block] = np.bincount(row[theirs == own[row]], minlength=len(dense)) + 1
    return found


@torch.no_grad()
def best_items(
    model: Model, index: Index, groups: Groups, among: Lists | None, *, depth: int, only_new: bool
) -> Lists:
    """Each group's first items, of its own list or else of the catalogue, with their scores."""
    scores, seen = model.scores(index, groups), index.seen(groups) if only_new else None
    if among is None:
        k = min(depth, index.items)
        best, items = (t.cpu().numpy().ravel() for t in scores.top(k, excluded=seen))
        return Lists(items, np.arange(len(groups) + 1) * k, best).keep(items >= 0)
    parts = []
    for block in row_blocks(len(groups), index.items):
        some = among.take(np.arange(block.start, block.stop))
        parts.append(scores.dense(block).cpu().numpy()[some.owners(), some.items])
    values = np.concatenate(parts)
    if seen is not None:
        values[seen.find(among.owners(), among.items) >= 0] = -np.inf
    order = np.lexsort((-values, among.owners()))
    ranked = Lists(among.items[order], among.offsets, values[order])
    return ranked.keep((ranked.places() < depth) & (values[order] > -np.inf))
