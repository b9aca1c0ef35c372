"""A group event that stands twice in its own table, and so could land on both sides of a split."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ..lists import Lists
from .keys import DAY
from .lags import CLOSE, bunched, day_length
from .pairs import attendance

_ENOUGH = 20  # distinct events from which their counts show anything
_ZONES = 14 / 24  # the largest offset of a time zone, in days


def first_twins(members: Lists, events: pd.DataFrame) -> np.ndarray:
    """For each event, the first that has its item, its booking or time, and its group or one of its
    members. That is mostly the event itself."""
    places, links = np.arange(len(events)), []
    for key in ("booking", "loose_booking", "time"):
        if key not in events:
            continue
        some = events[["owner", "item", key]].assign(place=places)
        some = some if key == "time" else some[events["booking"] != 0]
        some = some[some.duplicated(["item", key], keep=False)]
        for table in (some, attendance(members, some)):
            first = table.groupby(["owner", "item", key])["place"].transform("first")
            links.append(np.stack([table["place"], first]))
    if not any(link.size for link in links):
        return places
    ends = np.hstack(links)
    graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), (len(events),) * 2)
    component = connected_components(graph, directed=False)[1]
    return np.unique(component, return_index=True)[1][component]


def duplicates(events: pd.DataFrame, dates: bool) -> np.ndarray:
    """The rows that a habit of the export shows to repeat another row, with no key to prove it."""
    keys = [c for c in events if c not in ("split", "time", "loose_booking")]
    repeats = np.zeros(len(events), bool)
    if len(events) < _ENOUGH:
        return repeats
    alike = events.groupby(keys, dropna=False, sort=False)
    if alike.ngroups == len(events):
        return repeats
    if "time" in events:
        return _recorded_again(alike.ngroup().to_numpy(), events["time"].to_numpy(), dates)
    kind, turn = alike.ngroup().to_numpy(), alike.cumcount().to_numpy()
    counts = np.bincount(kind)
    if (each := _times_repeated(counts, events["owner"].nunique())) > 1:
        return turn % each > 0
    if _overlaps(counts) or ("rating" in events and _always_equal(events, keys, turn)):
        return turn > 0
    return repeats


def _recorded_again(kind: np.ndarray, times: np.ndarray, dates: bool) -> np.ndarray:
    """The rows that follow their like within an hour, where such gaps bunch up, or that often
    follow it by just the same few hours."""
    order = np.lexsort((times, kind))
    gaps = np.full(len(times), np.inf)
    gaps[order[1:]] = np.where(np.diff(kind[order]) == 0, np.diff(times[order]), np.inf)
    again = gaps == 0
    if (day := day_length(times, dates)) in (DAY, 1000 * DAY):
        gaps /= day
        for reach in CLOSE:
            if bunched(gaps[~again], reach, len(gaps)):
                again |= gaps <= reach
        zones, counts = np.unique(gaps[~again & (gaps <= _ZONES)], return_counts=True)
        again |= np.isin(gaps, zones[(counts > len(gaps) / 10) & (counts >= _ENOUGH)])
    return again


def _times_repeated(counts: np.ndarray, owners: int) -> int:
    """How many times the whole table stands there: nearly every count is a multiple of it."""
    usual = int(np.bincount(counts).argmax())
    varied = len(counts) >= 3 * owners  # else each owner may just have a usual place
    for each in range(usual if varied else min(usual, 3), 1, -1):
        whole = usual % each == 0 and np.mean(counts % each == 0) > 0.9
        if whole and len(counts) >= _ENOUGH and (varied or each == usual):
            return each
    return 1


def _overlaps(counts: np.ndarray) -> bool:
    """Whether rows stand twice far more often than the rare third would suggest, as where exports
    overlap. Real returns are at least as spread out as Poisson counts."""
    once, twice, thrice = (int((counts == n).sum()) for n in (1, 2, 3))
    expected = min(2 * twice**2 / (3 * max(once, 1)), twice)
    return twice >= _ENOUGH and expected >= 5 and thrice < expected / 4


def _always_equal(ratings: pd.DataFrame, keys: list[str], turn: np.ndarray) -> bool:
    """Whether a second rating of an item in one context nearly always equals the first."""
    again = ratings.duplicated([c for c in keys if not c.startswith(("rating", "criterion"))])
    return bool(np.count_nonzero(turn) > 0.9 * again.sum())
