"""The counts in plain NumPy, on dense matrices, for every item and with no cap on any list."""

from dataclasses import dataclass

import numpy as np

from .plain_situation import Log, Situation, situation_counts
from .signature import Search

_OVERLAPPING, _NEIGHBOURS = 256, 128
_OWN_PROFILE, _MEMBERS_PROFILE, _RECENT_PROFILE = 512, 48, 12


@dataclass
class _Neighbours:
    owners: np.ndarray  # nearest first
    weights: np.ndarray  # each one's similarity, as a share of all
    sharp: np.ndarray  # the same for its sixth power


def reference(
    log: Log, users: list[int], search: Search, group: int = -1, situation: Situation | None = None
) -> dict[str, np.ndarray]:
    """Each count by name, as [items], for `users` who are the `group`, or -1 for a new one."""
    visits, recent_visits = log.by_group(1), log.by_group(log.recent)
    company = log.members.T @ visits
    histories = log.by_user(1) + company
    recent_histories = log.by_user(log.recent) + log.members.T @ recent_visits
    has, has_in_company, visited = histories > 0, company > 0, visits > 0
    is_own = np.arange(len(visits)) == group
    own = is_own @ visits

    shared, sizes = log.members[:, users].sum(1), log.members.sum(1)
    overlap = shared / np.maximum(len(users) + sizes - shared, 1) * ~is_own * visited.any(1)
    overlap = _only_best(overlap, _OVERLAPPING)
    squared = overlap**2
    counts = {
        "members_with_item": has[users].sum(0),
        "share_of_members": has[users].sum(0) / max(len(users), 1),
        "focused_members": (has[users] / np.sqrt(_lengths(has[users]))).sum(0),
        "member_visits": histories[users].sum(0),
        "recent_member_visits": recent_histories[users].sum(0),
        "members_in_company": has_in_company[users].sum(0),
        "visits_in_company": company[users].sum(0),
        "share_in_company": (company[users] / _lengths(has_in_company[users])).sum(0),
        "overlapping_groups": squared @ visited,
        "close_groups": ((overlap > 0) * (shared >= 2) * 1.0) @ visited,
        "focused_groups": squared @ (visits / _lengths(visited)),
        "closest_group": (overlap[:, None] * visited).max(0, initial=0),
        "subgroups": (overlap * (shared == sizes)) @ visited,
        "recent_overlap": squared @ recent_visits,
        "own_visits": own,
        "recent_own_visits": is_own @ recent_visits,
        "group_size": len(users),
        "own_total": np.count_nonzero(own),
        "history_total": has[users].sum(),
        "company_total": has_in_company[users].sum(),
        "overlap_total": squared.sum(),
        "item_users": has.sum(0),
        "item_groups": visited.sum(0),
        "item_visits": visits.sum(0),
        "item_recent_visits": recent_visits.sum(0),
    }
    is_member = np.isin(np.arange(len(has)), users)
    focused = np.asarray(counts["focused_members"])
    counts |= _related(has, visited, is_member, is_own, own, focused, search)
    if situation is not None:
        counts |= situation_counts(log, users, situation)
        lately = _only_best(np.asarray(counts["members_this_week"]), _RECENT_PROFILE)
        alike = _nearest(lately, has, is_member, 1500)
        counts["users_like_recent"] = alike.weights @ has[alike.owners]
    return {name: np.broadcast_to(value, log.catalog) * 1.0 for name, value in counts.items()}


def _related(
    has: np.ndarray,
    visited: np.ndarray,
    is_member: np.ndarray,
    is_own: np.ndarray,
    own: np.ndarray,
    focused: np.ndarray,
    search: Search,
) -> dict[str, np.ndarray]:
    own = _only_best(own, _OWN_PROFILE)
    size = int(np.count_nonzero(own))
    limit = min(search.neighbours, _NEIGHBOURS + size)
    groups = _nearest(own, visited, is_own, 400 + limit * size, limit)
    like_own = _nearest(own, has, is_member, (400 + _NEIGHBOURS * size) // 4)
    rarity = (1.0 + visited.sum(0)) ** (-0.5 if search.regression_by_rarity else 0)
    like_members = _nearest(_only_best(focused, _MEMBERS_PROFILE), has, is_member, 1200 + 16 * size)
    theirs = visited[groups.owners]
    return {
        "groups_like_own": groups.weights @ theirs,
        "nearest_like_own": groups.sharp @ theirs,
        "focused_like_own": groups.weights @ (theirs / _lengths(theirs)),
        "regressed_own": _regressed(own > 0, theirs, rarity, search.regression_step),
        "users_like_own": like_own.weights @ has[like_own.owners],
        "users_like_members": like_members.weights @ has[like_members.owners],
        "nearest_like_members": like_members.sharp @ has[like_members.owners],
    }


def _nearest(
    profile: np.ndarray, has: np.ndarray, skip: np.ndarray, budget: int, limit: int = _NEIGHBOURS
) -> _Neighbours:
    """The owners most like the profile, until their lists hold `budget` items."""
    lengths = has.sum(1)
    similarity = has @ (profile / np.sqrt(1 + has.sum(0))) / np.sqrt(lengths.clip(1)) * ~skip
    # Rounded, or the last bit of a sum would decide between owners who are equally near.
    owners = np.argsort(-similarity.astype(np.float32), kind="stable")[: min(limit, budget // 3)]
    owners = owners[
        (similarity[owners] > 0) & (lengths[owners].cumsum() - lengths[owners] < budget)
    ]
    weights = similarity[owners]
    return _Neighbours(owners, weights / weights.sum(), weights**6 / (weights**6).sum())


def _regressed(
    profile: np.ndarray, neighbours: np.ndarray, item_weights: np.ndarray, step: float
) -> np.ndarray:
    """Three sweeps of coordinate descent on a ridge regression of the profile on the neighbours."""
    penalty = item_weights[profile].sum() * (1 + 1 / max(profile.sum(), 1))
    weights = np.zeros(len(neighbours))
    for damping in (step / 4, step, step):
        for n, items in enumerate(neighbours * item_weights):
            missing = (profile - weights @ neighbours) @ items - penalty * weights[n]
            weights[n] += damping * missing / (items.sum() + penalty)
    return (weights @ neighbours + 0.02).clip(0) * neighbours.any(0)


def _lengths(has: np.ndarray) -> np.ndarray:
    return has.sum(1, keepdims=True).clip(1)


def _only_best(values: np.ndarray, limit: int) -> np.ndarray:
    return values * np.isin(np.arange(len(values)), np.argsort(-values, kind="stable")[:limit])
