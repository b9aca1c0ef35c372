"""The groups that a model is asked about."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .lists import Lists


@dataclass(frozen=True)
class Groups:
    members: Lists  # users' numbers; -1 - n stands for the n-th newcomer
    ids: np.ndarray  # each group's number, or -1 for one never seen
    newcomers: Lists | None = None  # their histories
    newcomer_ratings: np.ndarray | None = None  # for each entry of those, NaN for none
    contexts: np.ndarray | None = None  # [groups, contexts]: each value's number, -1 for none
    times: np.ndarray | None = None  # [groups], as the data counts time; NaN for none
    near: tuple[float, float] | None = None  # the latitude and longitude of them all

    def __len__(self) -> int:
        return len(self.ids)

    def thinned(self, limit: int) -> Self:
        members = self.members.thinned(limit)
        return self if members is self.members else replace(self, members=members)

    def take(self, rows: np.ndarray) -> Self:
        def of_rows(values: np.ndarray | None) -> np.ndarray | None:
            return None if values is None else values[rows]

        return replace(
            self,
            members=self.members.take(rows),
            ids=self.ids[rows],
            contexts=of_rows(self.contexts),
            times=of_rows(self.times),
        )
