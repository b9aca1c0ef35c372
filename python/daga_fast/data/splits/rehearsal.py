"""Holds training visits out again, so that a model can practise on visits that it cannot see."""

import numpy as np

from ..dataset import Dataset
from .holdout import hide
from .twins import first_twins


class Rehearsal:
    def __init__(self, train: Dataset) -> None:
        self._groups = train.group_items["owner"].to_numpy()
        self._whole_groups = train.protocol.holdout == "group"
        self._twins = first_twins(train.members, train.group_items)

    def hidden(self, rng: np.random.Generator) -> np.ndarray:
        """Which group visits to hide: mostly as the data was split, and partly the other way, so
        that one model serves both new and returning groups."""
        groups, whole = self._groups, self._whole_groups
        return (hide(groups, whole, 0.1, rng) | hide(groups, not whole, 0.01, rng))[self._twins]
