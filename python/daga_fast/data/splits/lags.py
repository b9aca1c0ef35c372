"""Finds a recording habit in the lags between members' rows and their nearest group events.

People do return to a place, but their lags thin out smoothly. Copies bunch up: within some reach
of the event, or at one distance from it.
"""

import numpy as np

from ..io.times import UNIX_SECONDS
from .keys import DAY

CLOSE = np.array([1, 5, 20, 60]) / (24 * 60)  # reaches, in days, that hold sure copies
WIDE = np.array([4, 12, 38]) / 24  # a zone or a rounding explains these, but so may a real visit
_NEXT = 4  # a reach is compared with the lags up to this many times as long
_BUNCHED = 4  # and must hold this many times as many rows
_IN_TAIL = 1.5  # or this many, once a shorter reach has shown a habit
_FEW = 5  # rows that show no habit
_RARE = 0.01  # nor do those of a smaller share of the events
_OFFSETS = 4  # constant offsets that one export may mix


def day_length(times: np.ndarray, dates: bool) -> float:
    """Plain numbers may be Unix seconds or milliseconds. Others are taken to span a year."""
    first, last, (low, high) = times.min(), times.max(), UNIX_SECONDS
    if dates or low < first <= last < high:
        return DAY
    in_milliseconds = 1000 * low < first <= last < 1000 * high
    return 1000 * DAY if in_milliseconds else float(last - first) / 365 or 1.0


def bunched(distances: np.ndarray, reach: float, count: int, factor: float = _BUNCHED) -> bool:
    """Whether far more of the distances, in days, lie within `reach` than honest returns explain.
    `count` is the number of events, of which a habit must touch a share."""
    within = int((distances <= reach).sum())
    if within < max(_FEW, _RARE * count):
        return False
    rivals = [float((distances <= _NEXT * reach).sum()) - within]
    # Opening hours bunch returns too, but then also a day and a week away, on either side.
    rivals += [(np.abs(distances - days) <= reach).sum() / 2 for days in (1, 7) if reach < days / 2]
    return bool(within >= factor * max(rivals))


def habitual(
    lags: np.ndarray, shifted: np.ndarray, events: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Which rows a habit shows to be copies: surely, and probably.

    Args:
        lags: in days, from the nearest event to each row.
        shifted: the same with every row moved by days. Where people go very often, rows are near
            events by chance, and are so still.
        events: which of the `count` events that is.
    """
    distances, found = np.abs(lags), np.zeros(len(lags), bool)

    def beats_chance(reach: float) -> bool:
        real, by_chance = ((np.abs(some[~found]) <= reach).sum() for some in (lags, shifted))
        return bool(real >= _BUNCHED * by_chance)

    def take(reach: float, factor: float = _BUNCHED) -> bool:
        near = ~found & (distances <= reach)
        usual = len(np.unique(events[near])) > count / 2
        habit = usual or bunched(distances[~found], reach, count, factor)
        if habit := habit and beats_chance(min(reach, WIDE[-1])):
            found[near] = True
        return habit

    for reach in CLOSE:
        take(reach, _IN_TAIL if found.any() else _BUNCHED)
    for _ in range(_OFFSETS):
        found[~found] = _at_an_offset(lags[~found], count)
    sure = found & (distances <= WIDE[-1])
    for reach in WIDE[:-1]:
        take(reach)
    # A visit of days before is history, unless it is in the tail of a habit of shorter lags.
    reach = WIDE[-1]
    tail = distances[~found & (distances <= _NEXT * reach)]
    goes_on = take(reach) or (len(tail) > 0 and np.median(tail) <= reach)
    while goes_on and reach < distances.max():
        reach *= _NEXT
        goes_on = take(reach) and _NEXT * reach < distances.max()
    return sure, found & ~sure


def _at_an_offset(lags: np.ndarray, count: int) -> np.ndarray:
    """The rows at the commonest lag, if it stands out from its mirror and from lags of its size."""
    none = np.zeros(len(lags), bool)
    if len(lags) < _FEW:
        return none
    values, counts = np.unique(lags.round(7), return_counts=True)
    offset, hour = values[counts.argmax()], 1.001 / 24  # an hour, for summer time
    near, mirror = np.abs(lags - offset) <= hour, np.abs(lags + offset) <= hour
    alike = ~near & (np.abs(lags - offset) <= abs(offset))
    rivals = max(_BUNCHED * int(mirror.sum()), 2 * int(alike.sum()), _FEW)
    return near if counts.max() >= max(rivals, _RARE * count) else none
