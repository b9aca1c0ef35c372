"""Rows for a rating model to score."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from .dataset import Dataset
from .groups import Groups
from .index import Index


@dataclass(frozen=True)
class Rows:
    groups: Groups
    group: np.ndarray  # each row's place in `groups`
    item: np.ndarray  # -1 for one never seen
    contexts: np.ndarray  # [rows, contexts], -1 where unknown
    criteria: np.ndarray  # [rows, criteria], NaN where unknown

    @classmethod
    def of_ratings(cls, index: Index, ratings: pd.DataFrame) -> Self:
        ids, group = np.unique(ratings["owner"], return_inverse=True)
        item = ratings["item"].to_numpy(np.int64)
        return cls(index.groups(ids), group, item, *fields(index.data, ratings))

    def __len__(self) -> int:
        return len(self.item)

    @property
    def group_ids(self) -> np.ndarray:
        """Each row's group's number, or -1 for one never seen."""
        return self.groups.ids[self.group]

    def take(self, rows: slice | np.ndarray) -> Self:
        arrays = self.group, self.item, self.contexts, self.criteria
        return type(self)(self.groups, *(array[rows] for array in arrays))

    def without_criteria(self) -> Self:
        return replace(self, criteria=np.full_like(self.criteria, np.nan))


class Fields(NamedTuple):
    contexts: np.ndarray
    criteria: np.ndarray


def fields(data: Dataset, ratings: pd.DataFrame) -> Fields:
    """The contexts and criteria of a ratings table, which may be empty."""
    contexts = ratings.reindex(columns=[f"context{i}" for i in range(len(data.contexts))])
    criteria = ratings.reindex(columns=[f"criterion{i}" for i in range(len(data.criteria))])
    return Fields(contexts.to_numpy(np.int64), criteria.to_numpy(np.float32))
