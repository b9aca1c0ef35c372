"""The counts of a request's time, place and contexts in plain NumPy. See `plain.reference`."""

from dataclasses import dataclass

import numpy as np

HOUR, DAY, WEEK = 3600, 24 * 3600, 7 * 24 * 3600
_RECENT_VISITS, _PLACES = 4, 32


@dataclass
class Log:
    """Visits in order of time, then of item. Each is by a user or by a group; the other is -1."""

    members: np.ndarray  # [groups, users], 1 for a member
    places: np.ndarray  # [items, 2]: latitude and longitude, NaN for none
    user: np.ndarray
    group: np.ndarray
    item: np.ndarray
    seconds: np.ndarray
    recent: np.ndarray  # each visit's weight in the counts named recent_
    contexts: np.ndarray  # [visits, contexts]

    @property
    def catalog(self) -> int:
        return len(self.places)

    def by_user(self, weights: np.ndarray | float) -> np.ndarray:
        """[users, items], of solo visits."""
        return np.array(
            [self.total((self.user == u) * weights) for u in range(self.members.shape[1])]
        )

    def by_group(self, weights: np.ndarray | float) -> np.ndarray:
        return np.array([self.total((self.group == g) * weights) for g in range(len(self.members))])

    def total(self, weights: np.ndarray) -> np.ndarray:
        """The visits' weights, summed by item."""
        return np.bincount(self.item, weights, self.catalog)

    def attended(self, user: int) -> np.ndarray:
        """The visits of a user, alone or in a group."""
        in_group = (self.group >= 0) & (self.members[self.group, user] > 0)
        return np.flatnonzero((self.user == user) | in_group)


@dataclass
class Situation:
    seconds: float
    has_hour: bool = True
    near: tuple[float, float] | None = None
    contexts: tuple[int, ...] = ()  # -1 for none


def situation_counts(log: Log, users: list[int], situation: Situation) -> dict:
    histories = [visits for user in users if len(visits := log.attended(user))]
    return (
        _of_members(log, users, histories, situation)
        | _of_sequences(log, len(users), histories, situation)
        | _of_pauses(log, histories, situation)
        | _of_items(log, situation)
        | _of_places(log, len(users), histories, situation)
        | _of_contexts(log, users, situation)
    )


def _faded(age: np.ndarray, half_life: float) -> np.ndarray:
    return 0.5 ** (age.clip(0) / half_life)


def _relevance(age: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.maximum(age, 0) / (3 * HOUR))


def _freshest(log: Log, age: np.ndarray, among: np.ndarray) -> np.ndarray:
    freshness = np.zeros(log.catalog)
    np.maximum.at(freshness, log.item, among / (0.25 + age.clip(0) / HOUR))
    return freshness


def _times_among(log: Log, visits: list[np.ndarray]) -> np.ndarray:
    """How many of the lists hold each visit."""
    return np.bincount(np.concatenate([np.zeros(0, int), *visits]), minlength=len(log.item))


def _of_members(
    log: Log, users: list[int], histories: list[np.ndarray], situation: Situation
) -> dict:
    age, share = situation.seconds - log.seconds, _times_among(log, histories) / len(users)
    hours_apart = np.abs((age + DAY / 2) % DAY - DAY / 2) / HOUR
    same_hour = (1 - hours_apart / 3).clip(0) * (age > DAY / 2) * situation.has_hour
    theirs = (log.members[:, users].sum(1) > 0) & log.by_group(1).any(1)
    companions = np.setdiff1d(np.flatnonzero(log.members[theirs].sum(0)), users)
    lately = _times_among(log, [log.attended(user)[-_RECENT_VISITS:] for user in companions])
    return {
        "members_today": log.total(share * _faded(age, 6 * HOUR)),
        "members_this_week": log.total(share * _faded(age, 3 * DAY)),
        "members_this_season": log.total(share * _faded(age, 45 * DAY)),
        "members_freshness": _freshest(log, age, share > 0),
        "members_at_this_hour": log.total(share * same_hour),
        "hours_since_first": min(sum(age[h[0]] for h in histories) / len(users) / HOUR, 2e3),
        "last_item": log.total(_times_among(log, [h[-1:] for h in histories]) / len(users)),
        "companions_today": log.total(lately * _faded(age, 3 * HOUR) * (age < 2 * DAY)),
    }


def _of_sequences(log: Log, size: int, histories: list[np.ndarray], situation: Situation) -> dict:
    follows = np.zeros((log.catalog, log.catalog))
    for visits in map(log.attended, range(log.members.shape[1])):
        soon = np.diff(log.seconds[visits]) <= 8 * HOUR
        np.add.at(follows, (log.item[visits[:-1]], log.item[visits[1:]]), soon)
    relevance = _relevance(situation.seconds - log.seconds) / size
    last = _times_among(log, [visits[-1:] for visits in histories])
    recent = _times_among(log, [visits[-_RECENT_VISITS:] for visits in histories])
    visits = log.total(np.ones(len(log.item)))
    return {
        "follows_last": log.total(last * relevance) / (3 + follows.sum(1)) @ follows,
        "visits_after_last": log.total(last / size) @ follows,
        "beside_recent": log.total(recent * relevance) / (3 + visits) @ (follows + follows.T),
    }


def _of_pauses(log: Log, histories: list[np.ndarray], situation: Situation) -> dict:
    bounds = [HOUR, 4 * HOUR, 16 * HOUR, 3 * DAY]
    by_pause = np.zeros((log.catalog, len(bounds) + 1))
    for visits in map(log.attended, range(log.members.shape[1])):
        gaps = np.diff(log.seconds[visits], prepend=-np.inf)
        np.add.at(by_pause, (log.item[visits], np.digitize(gaps, bounds)), 1)
    gap = min((situation.seconds - log.seconds[visits[-1]] for visits in histories), default=np.inf)
    alike = by_pause[:, np.digitize(gap, bounds)]
    usual = (alike.sum() + 1) / (by_pause.sum() + by_pause.shape[1])
    return {
        "lift_after_this_pause": (alike + 1) / (by_pause.sum(1) * usual + 1),
        "hours_of_pause": min(gap / HOUR, 1e4),
    }


def _of_items(log: Log, situation: Situation) -> dict:
    age, visits = situation.seconds - log.seconds, log.total(np.ones(len(log.item)))

    def slots_apart(period: float, slots: int) -> np.ndarray:
        steps = log.seconds // (period / slots) - situation.seconds // (period / slots)
        return np.minimum(steps % slots, -steps % slots)

    def share(around: np.ndarray, even: float) -> np.ndarray:
        return (around / even + 4) / (visits + 4) * (visits > 0) * situation.has_hour

    hours, slots = slots_apart(DAY, 24), slots_apart(WEEK, 56)
    at_hour = log.total((hours == 0) + 0.75 * (hours == 1) + 0.25 * (hours == 2))
    days = [np.ptp(log.seconds[log.item == i]) / DAY if n else 0 for i, n in enumerate(visits)]
    return {
        "trend_now": log.total(_faded(age, 2 * HOUR)),
        "trend_today": log.total(_faded(age, DAY)),
        "trend_this_week": log.total(_faded(age, WEEK)),
        "trend_this_season": log.total(_faded(age, 60 * DAY)),
        "item_freshness": _freshest(log, age, np.ones(len(age))),
        "item_all_visits": visits,
        "item_age": np.minimum(days, 120),
        "visits_at_this_hour": at_hour * situation.has_hour,
        "share_at_this_hour": share(at_hour, 3 / 24),
        "share_at_this_week_slot": share(log.total((slots == 0) + 0.5 * (slots == 1)), 2 / 56),
        "share_on_this_day": share(log.total(1.0 * (slots <= 4)), 9 / 56),
        "hours_since_newest": min(age[-1] / HOUR, 72),
        "knows_hour": situation.has_hour,
    }


def _kilometres(places: np.ndarray, others: np.ndarray) -> np.ndarray:
    """[places, others], along the chord."""

    def points(degrees: np.ndarray) -> np.ndarray:
        north, east = np.radians(degrees).T
        across = np.cos(north)
        return 6371 * np.stack([across * np.cos(east), across * np.sin(east), np.sin(north)], 1)

    distances = np.linalg.norm(points(places)[:, None] - points(others), axis=2)
    return np.nan_to_num(distances, nan=np.inf)


def _of_places(log: Log, size: int, histories: list[np.ndarray], situation: Situation) -> dict:
    age, placed = situation.seconds - log.seconds, ~np.isnan(log.places[:, 0])
    lately = _times_among(log, [visits[-_RECENT_VISITS:] for visits in histories])
    recent = np.repeat(np.arange(len(age)), lately * placed[log.item])[::-1][:_PLACES]
    share = _times_among(log, histories) / size
    habit = np.sqrt(log.total(share * _faded(age, 45 * DAY)) + 0.01) * (log.total(share) > 0)
    usual = np.argsort(-habit * placed, kind="stable")[: min(_PLACES, (placed * habit > 0).sum())]

    def closeness(items: np.ndarray, weights: np.ndarray, reach: float) -> np.ndarray:
        distances = _kilometres(log.places, log.places[items])
        return 1 / (1 + (distances / reach) ** 2) @ (weights / weights.sum())

    here = log.places[log.item[recent[:1]]]
    since = age[recent[0]] if len(recent) else age[lately > 0].min(initial=np.inf)
    to_recent = closeness(log.item[recent], _relevance(age[recent]), 0.25)
    if situation.near is not None:
        here, since = np.array([situation.near]), HOUR / 2
        to_recent = 1 / (1 + (_kilometres(log.places, here)[:, 0] / 0.25) ** 2)
    return {
        "close_to_here": (1 / (0.03 + _kilometres(log.places, here))).sum(1),
        "close_to_recent": to_recent,
        "close_to_usual": closeness(usual, habit[usual], 0.3),
        "in_usual_area": closeness(usual, habit[usual], 2.5),
        "hours_since_here": min(since / HOUR, 1e4),
    }


def _of_contexts(log: Log, users: list[int], situation: Situation) -> dict:
    given = [(c, value) for c, value in enumerate(situation.contexts) if value >= 0]
    within = [inside for c, value in given if (inside := log.contexts[:, c] == value).any()]
    visits = log.total(np.ones(len(log.item)))
    share = _times_among(log, [log.attended(user) for user in users]) / len(users)
    lifts = [(log.total(inside) + 1) / (visits * inside.mean() + 1) for inside in within]
    return {
        "visits_in_context": sum(log.total(inside) for inside in within),
        "lift_in_context": np.prod(lifts, 0) * bool(lifts),
        "members_in_context": sum(log.total(inside * share) for inside in within),
        "knows_context": len(within),
    }
