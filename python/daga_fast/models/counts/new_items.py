"""Places the items that nobody has had by what they are like."""

from dataclasses import replace

import numpy as np
import torch

from ...data import Groups, Index, Lists
from ...data.graph import owners_of
from ..likeness import Likenesses
from ..scores import Corrections, LinearScores

COLD = -1e4  # the score of an item of which nothing is known, below any other
_ABOVE_USUAL = 0.5


class NewItems:
    """The new item that is most like the members' own ranks a little above the usual item for
    which no count speaks, and the least like below every item that someone has had."""

    def __init__(self) -> None:
        self._likenesses = Likenesses()

    def placed(self, scores: LinearScores, index: Index, groups: Groups) -> LinearScores:
        """Each new item gets the highest score that any can have, and its own only if that is
        enough to be listed, which is seldom."""
        if not index.item_columns:
            return scores
        is_new = index.graph.by_item.of(_is_new)
        if is_new.all() or not is_new.any():
            return scores
        bias = scores.bias.cpu().numpy()
        known = bias[~is_new]
        highest, lowest = known.mean() + known.std() + _ABOVE_USUAL, known.min() - 1

        def corrections() -> Lists:
            likeness, new = self._likenesses.of(index, known=~is_new), np.flatnonzero(is_new)
            changes = np.full((len(groups), len(new)), COLD - highest, np.float32)
            if likeness and len(likeness.new):
                alike = np.asarray(likeness.new_item_scores(index.votes(groups)).values)
                places = np.searchsorted(new, likeness.new)
                changes[:, places] = (alike.reshape(len(groups), -1) - 1) * (highest - lowest)
            offsets = np.arange(len(groups) + 1) * len(new)
            return Lists(np.tile(new, len(groups)), offsets, changes.ravel())

        raised = torch.from_numpy(np.where(is_new, np.float32(highest), bias))
        return replace(
            scores,
            bias=raised.to(scores.bias.device),
            corrections=Corrections(items=is_new, boosts=corrections),
        )


def highest_score(known: float) -> float:
    """Of any item, new or not, if the known ones' scores lie between 0 and `known`."""
    return known * (1 + 2**0.5) / 2 + _ABOVE_USUAL  # the most that a mean and a deviation add up to


def _is_new(popularity: np.ndarray) -> np.ndarray:
    return owners_of(popularity) == 0
