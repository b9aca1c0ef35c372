"""What each person has had, from visits and ratings alike."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ...data import Dataset, Groups, Index, Lists
from ...data.dataset import EVENT_TABLES
from ..ratings.people import member_ratings, own_ratings

LIKED = 0.7  # of the way up the scale, from where a rating is a like: 4 of 5, 8 of 10
_NO_OPINION = 0.6
MAX_HISTORY = 4096  # items of one person that are learned from, evenly spaced
_FOLDS = 5
_TIME_SLICE = 0.08  # of the events, in each rehearsal of a split by time
_REPEATS = 0.02  # the share of events that repeat a pair, from which people count as returning

RatingRange = tuple[float, float]


def rating_range(index: Index) -> RatingRange:
    """The lowest and the highest rating, but for strays."""
    ratings = index.cached(own_ratings).get("rating", ())
    if not len(ratings):
        return 0.0, 0.0
    lowest, highest = np.quantile(ratings, [0.002, 0.998], method="nearest")
    return float(lowest), float(highest)


@dataclass(frozen=True)
class Profiles:
    """Each person's distinct items. The arrays have a value for each entry of `had`."""

    had: Lists
    visits: np.ndarray
    ratings: np.ndarray  # NaN for none
    scale: RatingRange

    @classmethod
    def of_members(cls, index: Index, groups: Groups, scale: RatingRange) -> Self:
        visited, rated = index.member_histories(groups), member_ratings(index, groups)
        counts, ratings = np.asarray(visited.values), np.asarray(rated.values)
        if not len(rated.items):
            unrated = np.full(len(counts), np.nan, np.float32)
            return cls(visited.with_values(None), counts, unrated, scale)
        had, visits = rated, np.ones(len(ratings), np.float32)
        if len(counts):
            both = visited.merged(rated)
            had = Lists.of_pairs(both.owners(), both.items, (len(both), index.items))
            visits, ratings = (np.full(len(had.items), v, np.float32) for v in (1, np.nan))
            visits[had.find(visited.owners(), visited.items)] = counts
            ratings[had.find(rated.owners(), rated.items)] = rated.values
        return cls(had.with_values(None), visits, ratings, scale)

    @classmethod
    def of_everyone(cls, index: Index, scale: RatingRange) -> Self:
        users = len(index.user_ids)
        everyone = Groups(Lists(np.arange(users), np.array([0, users])), np.array([-1]))
        return cls.of_members(index, everyone, scale)

    def __len__(self) -> int:
        return len(self.had)

    @cached_property
    def owners(self) -> np.ndarray:
        return self.had.owners()

    @cached_property
    def levels(self) -> np.ndarray:
        """From 0 for the lowest rating to 1 for the highest. A visit counts as the highest."""
        lowest, highest = self.scale
        if highest <= lowest:
            return np.ones(len(self.ratings), np.float32)
        return np.fmax(np.fmin((self.ratings - lowest) / (highest - lowest), 1), 0)

    @cached_property
    def liked(self) -> np.ndarray:
        return self.levels >= LIKED

    @cached_property
    def opinions(self) -> np.ndarray:
        """Above 0 for a like, below for a low rating, and 0 for a visit."""
        return np.where(np.isnan(self.ratings), 0, 2 * (self.levels - _NO_OPINION)).astype(
            np.float32
        )

    def likes(self) -> Lists:
        return self.had.keep(self.liked)

    def take(self, people: np.ndarray) -> Self:
        return self._entries(self._numbered().take(people))

    def thinned(self) -> Self:
        return self._entries(self._numbered().thinned(MAX_HISTORY))

    def _numbered(self) -> Lists:
        return self.had.with_values(np.arange(len(self.had.items)))

    def _entries(self, numbered: Lists) -> Self:
        at = numbered.values
        return replace(
            self,
            had=numbered.with_values(None),
            visits=self.visits[at],
            ratings=self.ratings[at],
        )


def people_return(index: Index) -> bool:
    """Whether people often have an item again."""
    everyone = Profiles.of_everyone(index, (0.0, 0.0))
    events = max(everyone.visits.sum(), len(index.cached(own_ratings)))
    return bool(len(everyone.had.items) < (1 - _REPEATS) * events)


@dataclass(frozen=True)
class Rehearsal:
    """Some events hidden from the rest, as the real held-out ones were."""

    rest: Index
    profiles: Profiles  # everyone's, from the rest
    targets: Lists  # what each person was then found to like

    @property
    def people(self) -> np.ndarray:
        """Those who have both."""
        return np.flatnonzero((self.targets.sizes > 0) & (self.profiles.had.sizes > 0))


def rehearsals(data: Dataset, scale: RatingRange, seed: int) -> Iterator[Rehearsal]:
    """Each hides other events. An item that only hidden events name is never a target: it is in
    the catalogue because it was chosen, and a model would learn that unseen means chosen."""
    rng, tables = np.random.default_rng(seed), {name: getattr(data, name) for name in EVENT_TABLES}
    times = [table["time"] for table in tables.values() if "time" in table and len(table)]
    cuts = None
    if times and data.protocol.holdout == "time":
        cuts = np.quantile(np.concatenate(times), 1 - _TIME_SLICE * np.arange(_FOLDS + 1))
    folds = {name: rng.permutation(len(table)) % _FOLDS for name, table in tables.items()}
    for fold in range(_FOLDS):
        rest, hidden = {}, {}
        for name, table in tables.items():
            hide = folds[name] == fold
            keep = ~hide
            if cuts is not None and "time" in table:
                keep = table["time"] <= cuts[fold + 1]
                hide = ~keep & (table["time"] <= cuts[fold])
            rest[name], hidden[name] = table[keep], table[hide]
        index = Index(replace(data, **rest))
        profiles = Profiles.of_everyone(index, scale)
        likes = Profiles.of_everyone(Index(replace(data, **hidden)), scale).likes()
        known = np.bincount(profiles.had.items, minlength=index.items) > 0
        yield Rehearsal(index, profiles, likes.keep(known[likes.items]))
