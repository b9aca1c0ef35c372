"""The `fair` strategy: a list on which every member finds something."""

import numpy as np

from .members import MemberScores

_FAVOURITES = 40  # of each member, and of the group, among which the list is chosen
_MOST_PICKS = 100  # a longer list goes on by the average
_SHARPNESS = 2.0  # of scores that are no chances: e to this for each standard deviation
# How many times the list of a member's own favourites is taken to serve them. The higher, the
# sooner a member counts as served and the next item goes to another.
_SERVINGS = 1.25
_SOMETHING = 0.7  # of one of their own favourites: with less on the list, a member is left out


def best_of(scores: np.ndarray, k: int) -> np.ndarray:
    """The places of the k highest, best first, without those at -inf. The lower wins a tie."""
    k = min(k, len(scores))
    if not k:
        return np.zeros(0, np.int64)
    places = np.flatnonzero(scores >= np.partition(scores, -k)[-k])
    places = places[np.argsort(-scores[places], kind="stable")[:k]]
    return places[scores[places] > -np.inf]


def fair_list(
    members: MemberScores, weights: np.ndarray, average: np.ndarray, k: int
) -> np.ndarray:
    """k items, in the order of `average`, which is -inf for the items that are ruled out.

    Each pick is the item that most lowers the weighted number of members who are expected to find
    nothing on the list. The last places are kept for the members who are still left out.
    """
    allowed = np.flatnonzero(average > -np.inf)
    if len(allowed) <= k or np.count_nonzero(weights) == 1:
        return best_of(average, k)
    picks = min(k, _MOST_PICKS)
    depth = min(max(_FAVOURITES, picks), len(allowed))
    favourites = [np.argpartition(s[:, allowed], -depth)[:, -depth:].ravel() for _, s in members]
    candidates = np.union1d(allowed[np.concatenate(favourites)], best_of(average, depth))
    candidates = candidates[np.argsort(-average[candidates], kind="stable")]

    appeal = np.concatenate([_appeal(s, members.kind, allowed, candidates) for _, s in members])
    own_list = np.partition(appeal, -picks)[:, -picks:].sum(1, keepdims=True)
    shares = appeal / own_list.clip(min=np.finfo(float).tiny)
    misses = np.exp(-_SERVINGS * shares)
    unserved, taken = np.ones(len(weights)), np.zeros(len(candidates), bool)
    nothing = np.exp(-_SERVINGS * _SOMETHING / picks)
    for places_left in range(picks, 0, -1):
        claims, left_out = weights * unserved, (unserved > nothing) & (weights > 0)
        if np.count_nonzero(left_out) >= places_left:
            claims *= left_out
        pick = np.where(taken, np.inf, claims @ misses).argmin()
        unserved *= misses[:, pick]
        taken[pick] = True

    rest = average.copy()
    rest[candidates[taken]] = -np.inf
    chosen = np.sort(np.append(candidates[taken], best_of(rest, k - picks)))
    return chosen[best_of(average[chosen], k)]


def _appeal(scores: np.ndarray, kind: str, allowed: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """In proportion to each member's chance of choosing each wanted item."""
    if kind != "plain":
        return scores[:, wanted].clip(min=0)
    open_scores = scores[:, allowed]
    best, spread = open_scores.max(1, keepdims=True), open_scores.std(1, keepdims=True)
    return np.exp(_SHARPNESS * (scores[:, wanted] - best) / np.where(spread > 0, spread, 1))
