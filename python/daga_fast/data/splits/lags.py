"""Finds a recording habit in the lags between members' rows and their nearest group events.

People do return to a place, but their lags thin out smoothly. Copies bunch up: within some reach
of the event, or at one distance from it.
"""

import numpy as np

from .keys import DAY

CLOSE = np.array([1, 5, 20, 60]) / (24 * 60)  # reaches, in days, that hold sure copies
WIDE = np.array([4, 12, 38]) / 24  # a zone or a rounding explains these, but so may a real visit
_NEXT = 4  # a reach is compared with the lags up to this many times as long
_BUNCHED = 4  # and must hold this many times as many rows
_FEW = 5  # rows that show no habit
_OFFSETS = 4  # constant offsets that one export may mix


def day_length(times: np.ndarray, dates: bool) -> float:
    """Plain numbers may be Unix seconds or milliseconds. Others are taken to span a year."""
    first, last = times.min(), times.max()
    if dates or 1e8 < first <= last < 1e10:
        return DAY
    return 1000 * DAY if 1e11 < first <= last < 1e13 else float(last - first) / 365 or 1.0


def bunched(distances: np.ndarray, reach: float) -> bool:
    within = int((distances <= reach).sum())
    beyond = int((distances <= _NEXT * reach).sum()) - within
    return within >= max(_FEW, _BUNCHED * beyond)


def habitual(lags: np.ndarray, events: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Which rows a habit shows to be copies: surely, and probably.

    Args:
        lags: in days, from the nearest event to each row.
        events: which of the `count` events that is.
    """
    distances, found = np.abs(lags), np.zeros(len(lags), bool)

    def take(reach: float) -> bool:
        near = ~found & (distances <= reach)
        usual = len(np.unique(events[near])) > count / 2
        if habit := usual or bunched(distances[~found], reach):
            found[near] = True
        return habit

    for reach in CLOSE:
        take(reach)
    for _ in range(_OFFSETS):
        found[~found] = _at_an_offset(lags[~found])
    sure = found & (distances <= WIDE[-1])
    for reach in WIDE[:-1]:
        take(reach)
    # An earlier visit of days before is history, unless it is the tail of a shorter habit.
    reach = WIDE[-1]
    while take(reach) and reach < distances.max() / _NEXT:
        reach *= _NEXT
    return sure, found & ~sure


def _at_an_offset(lags: np.ndarray) -> np.ndarray:
    """The rows at the commonest lag, if it stands out from its mirror and from lags of its size."""
    none = np.zeros(len(lags), bool)
    if len(lags) < _FEW:
        return none
    values, counts = np.unique(lags.round(7), return_counts=True)
    offset, hour = values[counts.argmax()], 1.001 / 24  # an hour, for summer time
    near, mirror = np.abs(lags - offset) <= hour, np.abs(lags + offset) <= hour
    alike = ~near & (np.abs(lags - offset) <= abs(offset))
    rivals = max(_BUNCHED * np.count_nonzero(mirror), 2 * np.count_nonzero(alike), _FEW)
    return near if counts.max() >= rivals else none
