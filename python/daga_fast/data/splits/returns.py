"""How often groups return to what their members have had, judged by the training visits alone.

Copies cannot touch the returns to items had in company, so those show how many returns to items had
alone are plausible. A hit is a member who has had the item of a visit that they attend.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from ..dataset import Dataset
from ..protocol import TRAIN
from .pairs import among, attendance, pairs_of

_SAMPLE = 300_000  # attendances, of whole users
_USUAL = 0.25  # hits for each visit, where the data says nothing
_USUAL_WEIGHT = 20  # in visits
_LEAST, _MOST = 0.05, 1.0  # hits for each visit, beyond chance
# Company dilutes the returns: most of what a member had there was another member's choice.
_DILUTION = 2


@dataclass(frozen=True)
class _Hits:
    found: float
    by_chance: float  # with the items shuffled among the visits
    offered: float  # items that could have been hits, over all attendances


@dataclass(frozen=True)
class Returns:
    """The training attendances of a sample of users, and those users' own rows."""

    attended: pd.DataFrame
    own: pd.DataFrame  # indexed by place in `user_items`
    visits: float  # that so many attendances make up

    @classmethod
    def of(cls, data: Dataset, visits: pd.DataFrame, rng: np.random.Generator) -> Self:
        visits = visits.loc[visits["split"] == TRAIN, ["owner", "item"]]
        everyone = attendance(data.members, visits.assign(other=rng.permutation(visits["item"])))
        drawn = rng.random(len(data.users)) * len(everyone) < _SAMPLE
        attended = everyone[drawn[everyone["owner"].to_numpy()]]
        rows = np.flatnonzero(drawn[data.user_items["owner"].to_numpy()])
        own = data.user_items[["owner", "item"]].iloc[rows].set_axis(rows)
        return cls(attended, own, len(visits) * len(attended) / max(len(everyone), 1))

    def too_many(self, left_out: np.ndarray) -> bool:
        """Whether the rows not `left_out` give far more hits than returns in company explain."""
        alone, company = self._alone(left_out), self._in_company("event")
        rate = max(company.found - company.by_chance, 0) / max(company.offered, 1)
        # Only one member of a group may have chosen an item that all of them then had.
        size = len(self.attended) / max(self.visits, 1)
        noise = 3 * (2 * alone.by_chance + 10) ** 0.5
        return alone.found - alone.by_chance > 2 * size * rate * alone.offered + noise

    def share_to_keep(self, left_out: np.ndarray, keepable: np.ndarray) -> float:
        """The share of the `keepable` rows with which items had alone are chosen as often as the
        returns to items had once in another group suggest."""
        alone, company = self._alone(left_out), self._like_own_items()
        gain = self._alone(left_out & ~keepable).found - alone.found
        if not gain:
            return 1.0
        # Hits beyond chance for each visit: the data's figure, smoothed towards the usual one.
        visits_seen = self.visits * company.offered / max(alone.offered, 1)
        hits = _DILUTION * (company.found - company.by_chance)
        beyond = (hits + _USUAL * _USUAL_WEIGHT) / (visits_seen + _USUAL_WEIGHT)
        wanted = alone.by_chance + np.clip(beyond, _LEAST, _MOST) * self.visits
        return float(np.clip((wanted - alone.found) / gain, 0, 1))

    def _alone(self, left_out: np.ndarray) -> _Hits:
        had = pd.unique(pairs_of(self.own[~left_out[self.own.index]]))
        return _Hits(
            found=among(pairs_of(self.attended), had).sum(),
            by_chance=self._by_chance(self.attended, had),
            offered=self._offered(self.attended, had),
        )

    def _like_own_items(self) -> _Hits:
        """Of the items had in one other group, those that stand in the member's own rows too.
        Where those rows are no copies, they are the very items that the member had alone."""
        every, recorded = self._in_company("group"), self._in_company("group", pairs_of(self.own))
        # Where they are copies, a hit has had a second chance to leave one. Those do not count.
        share = min(recorded.offered / max(every.offered, 1), 1)
        expected = recorded.by_chance + share * max(every.found - every.by_chance, 0)
        return replace(recorded, found=recorded.found - (1 - share) * expected)

    def _in_company(self, unit: str, only: np.ndarray | None = None) -> _Hits:
        """Of the pairs that a member had in exactly one other `unit`: "event" or "group"."""
        attended = self.attended.drop_duplicates(["owner", unit, "item"])
        times = attended.groupby(["owner", "item"])["item"].transform("size")
        if only is not None:
            times *= among(pairs_of(attended), only)
        once, found = times == 1, (times == 2).sum()
        had = pairs_of(attended[once])
        in_this_unit = once.groupby([attended["owner"], attended[unit]]).transform("sum")
        return _Hits(
            found=found,
            by_chance=self._by_chance(attended[attended["other"] != attended["item"]], had),
            offered=self._offered(attended, had) - in_this_unit.sum() + found,
        )

    @staticmethod
    def _by_chance(attended: pd.DataFrame, had: np.ndarray) -> float:
        return among(pairs_of(attended.assign(item=attended["other"])), had).sum()

    @staticmethod
    def _offered(attended: pd.DataFrame, had: np.ndarray) -> float:
        owners = attended["owner"].to_numpy()
        return np.bincount(had >> 32, minlength=owners.max(initial=0) + 1)[owners].sum()
