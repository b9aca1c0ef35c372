"""Which rows of a log were one visit. Each function gives every row its visit's number."""

import itertools

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.csgraph import connected_components

_PAIRS = 1 << 20  # of a row and a friend, looked at at once


def in_windows(items: np.ndarray, times: np.ndarray, span: float) -> np.ndarray:
    """A window opens at an item's first visit that is in none, so windows never chain."""
    order = np.lexsort((times, items))
    visits, visit, item, closes = [], -1, -1, 0.0
    for this_item, time in zip(items[order].tolist(), times[order].tolist(), strict=True):
        if this_item != item or time > closes:
            visit, item, closes = visit + 1, this_item, time + span
        visits.append(visit)
    return np.array(visits)[np.argsort(order)]


def among_friends(
    visits: np.ndarray, users: np.ndarray, people: np.ndarray, friends: np.ndarray
) -> np.ndarray:
    """Splits each visit into the sets of people whom friendships link. `people[i]` and `friends[i]`
    are a friendship, and no user stands twice in a visit."""
    count = int(users.max()) + 1
    lists = csr_array((np.ones(len(people), bool), (people, friends)), (count, count))
    _, visits, sizes = np.unique(visits, return_inverse=True, return_counts=True)
    rows = np.flatnonzero(sizes[visits] > 1)
    keys = visits[rows].astype(np.int64) * count + users[rows]
    rows, keys = rows[np.argsort(keys)], np.sort(keys)
    pairs = np.cumsum(np.diff(lists.indptr)[users[rows]])
    cuts = np.unique(
        [0, *np.searchsorted(pairs, np.arange(0, pairs[-1:].sum(), _PAIRS)), len(rows)]
    )
    links = [np.zeros((2, 0), np.int64)]
    for start, stop in itertools.pairwise(cuts):
        chunk = rows[start:stop]
        theirs = lists[users[chunk]].tocoo()
        wanted = visits[chunk[theirs.row]].astype(np.int64) * count + theirs.col
        found = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        there = keys[found] == wanted
        links.append(_spanning(chunk[theirs.row[there]], rows[found[there]]))
    left, right = np.concatenate(links, axis=1)
    return _components(left, right, len(visits))


def _components(left: np.ndarray, right: np.ndarray, count: int) -> np.ndarray:
    graph = coo_array(
        (np.ones(len(left), bool), (left.astype(np.int32), right.astype(np.int32))), (count, count)
    )
    return connected_components(graph, directed=False)[1]


def _spanning(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """[2, n] links that join the same rows as the given ones, with one link for each row."""
    rows, ends = np.unique(np.concatenate([left, right]), return_inverse=True)
    if not len(rows):
        return np.zeros((2, 0), np.int64)
    parts = _components(ends[: len(left)], ends[len(left) :], len(rows))
    first = np.unique(parts, return_index=True)[1]
    return np.stack([rows, rows[first[parts]]])
