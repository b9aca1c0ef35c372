"""Turns ids into the `Groups` that a model scores, noting what it could not use."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa

from ..data import Groups, Index, Lists
from ..data.assemble import context_codes
from ..data.ids import id_list, sample, text
from ..data.io.table import key
from ..errors import InputError
from .query import Query


@dataclass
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
    users, known_items = index.user_ids.lookup, index.item_ids.lookup
    rosters, ids = [], []
    histories: list[list[int]] = []
    found = Resolved(Groups(Lists.of([]), np.zeros(0, np.int64)))
    for i, request in enumerate(requests):
        names, group = id_list(request.members), -1
        roster = sorted({users[name] for name in names if name in users})
        if len(roster) < len(names) and (unknown := sorted({n for n in names if n not in users})):
            found.unknown[i] = unknown
        newcomers = []
        for items in map(id_list, request.newcomers):
            found.unknown_items += [item for item in items if item not in known_items]
            if known := [known_items[item] for item in items if item in known_items]:
                newcomers.append(sorted(known))
        if names or request.group is None:
            if roster and not newcomers:
                group = index.group_of(roster)
        elif (group := index.group_ids.lookup.get(text(request.group), -1)) >= 0:
            roster = index.groups(np.array([group])).members.items.tolist()
        else:
            found.errors[i] = f"unknown group {text(request.group)!r}"
        if not (names or request.group is not None or request.newcomers):
            found.errors[i] = "no members, group or newcomers were given"
        roster += [-1 - len(histories) - n for n in range(len(newcomers))]
        histories += sorted(newcomers)
        if not roster and group < 0:
            found.fallback.append(i)
        rosters.append(roster)
        ids.append(group)
    new = None
    if histories:
        flat = Lists.of(histories)
        new = Lists.of_pairs(flat.owners(), flat.items, (len(flat), index.items))
        new = new.with_values(np.asarray(new.values).astype(np.complex64))
    found.groups = Groups(
        Lists.of(rosters), np.array(ids, np.int64), new, _context(index, query.context or {})
    )
    return found


def _context(index: Index, context: Mapping[str, object]) -> dict[int, int]:
    names, codes = list(index.contexts), {}
    for name, value in context.items():
        if key(name) not in map(key, names):
            raise InputError(
                f"unknown context {name!r}; this model has {sample(names, 9) or 'none'}"
            )
        which = [key(known) for known in names].index(key(name))
        values = index.contexts[names[which]]
        (code,) = context_codes(values, pa.chunked_array([[text(value)]]))
        if code < 0:
            raise InputError(
                f"unknown {names[which]} {text(value)!r}; known are {sample(values, 9)}"
            )
        codes[which] = int(code)
    return codes
