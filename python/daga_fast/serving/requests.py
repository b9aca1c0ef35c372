"""Turns ids into the `Groups` that a model scores, noting what it could not use."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Self

import msgspec
import numpy as np

from ..data import Groups, Index, Lists
from ..data.ids import id_list, text
from ..errors import InputError
from ..settings import checked
from .query import Query
from .situation import situated

_Rating = Annotated[float, msgspec.Meta(ge=-1e30, le=1e30)]


@dataclass(slots=True)
class Request:
    """One group: its members, a known group's id, or both, in which case the members count."""

    members: Iterable[object] = ()
    group: object = None
    newcomers: Iterable[Iterable[object]] = ()

    @classmethod
    def of_one(
        cls, members: Iterable[object], group: object, newcomers: Iterable[Iterable[object]]
    ) -> Self:
        """A request that stands alone, and so needs no group id as its name."""
        members = id_list(members)
        if members and group is not None:
            raise InputError("give members or a group, not both")
        return cls(members, group, list(newcomers))


@dataclass
class Resolved:
    groups: Groups
    unknown: dict[int, list[str]] = field(default_factory=dict)  # members, by request
    unknown_items: list[str] = field(default_factory=list)  # of newcomers
    errors: dict[int, str] = field(default_factory=dict)  # requests that cannot be served
    fallback: list[int] = field(default_factory=list)  # requests that name nobody known


def resolve(index: Index, requests: list[Request], query: Query) -> Resolved:
    users = index.user_ids.lookup
    rosters, ids = [], []
    histories: list[dict[int, float]] = []  # each newcomer's items, with their ratings
    found = Resolved(Groups(Lists.of([]), np.zeros(0, np.int64)))
    for i, request in enumerate(requests):
        names, group = id_list(request.members), -1
        try:
            roster = sorted(set(map(users.__getitem__, names)))
        except KeyError:
            roster = sorted({users[name] for name in names if name in users})
            found.unknown[i] = sorted({name for name in names if name not in users})
        newcomers = _newcomers(index, request, found.unknown_items) if request.newcomers else ()
        if names or request.group is None:
            if roster and not newcomers:
                group = index.group_of(roster)
        elif (group := index.group_ids.lookup.get(text(request.group), -1)) >= 0:
            roster = index.groups(np.array([group])).members.items.tolist()
        else:
            found.errors[i] = f"unknown group {text(request.group)!r}"
        if not (names or request.group is not None or request.newcomers):
            found.errors[i] = "no members, group or newcomers were given"
        for history in newcomers:
            roster.append(-1 - len(histories))
            histories.append(history)
        if not roster and group < 0:
            found.fallback.append(i)
        rosters.append(roster)
        ids.append(group)
    found.groups = situated(Groups(Lists.of(rosters), np.array(ids, np.int64)), index, query)
    if histories:
        new = Lists.of(histories)
        ratings = [rating for history in histories for rating in history.values()]
        found.groups = replace(
            found.groups,
            newcomers=new.with_values(np.ones(len(new.items), np.float32)),
            newcomer_ratings=np.array(ratings, np.float32),
        )
    return found


def _newcomers(index: Index, request: Request, unknown: list[str]) -> list[dict[int, float]]:
    """The histories of those who have a known item. Their other items join `unknown`."""
    numbers, histories = index.item_ids.lookup, []
    for items in map(_rated_items, request.newcomers):
        unknown += [item for item, _ in items if item not in numbers]
        if known := {numbers[item]: rating for item, rating in items if item in numbers}:
            histories.append(dict(sorted(known.items())))
    return histories


def _rated_items(newcomer: Iterable[object]) -> list[tuple[str, float]]:
    """A newcomer is a list of items, or a mapping from items to ratings. NaN is no rating."""
    if not isinstance(newcomer, Mapping):
        return [(item, np.nan) for item in id_list(newcomer)]
    return [(text(item), checked("a rating", value, _Rating)) for item, value in newcomer.items()]
