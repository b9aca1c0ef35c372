"""Takes users out of a data set, and keeps them out."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from ..errors import InputError
from .dataset import EVENT_TABLES, Dataset
from .ids import Ids, id_key, sample, text
from .protocol import TEST

# Ids that may be a hash of the members: those of `prepare`, SHA-1, SHA-256, and MD5 unless it
# reads as a random UUID.
_HASH = re.compile(r"g[0-9a-f]{16}|[0-9a-f]{40}|[0-9a-f]{64}|(?!.{12}4.{3}[89ab])[0-9a-f]{32}")


def without_users(data: Dataset, names: Iterable[object]) -> Dataset:
    """Drops the users' ids, memberships, visits and ratings, and any group that is left empty.

    Their numbers stay, under an empty name that no request can give. So do those of their groups
    whose ids would give them away. A user who was removed before is no error.
    """
    wanted, known = [text(name) for name in names], data.users.lookup
    if unknown := [name for name in wanted if name not in known and name not in data.removed]:
        raise InputError(f"unknown users: {sample(unknown)}")
    users = np.array([known[name] for name in wanted if name in known], np.int64)
    theirs = np.isin(data.members.items, users)
    members = data.members.keep(~theirs)
    groups, leavers = data.members.owners()[theirs], data.members.items[theirs]
    emptied, reduced = groups[members.sizes[groups] == 0], groups[members.sizes[groups] > 0]
    ids = zip(data.groups.names[groups], data.users.names[leavers], strict=True)
    erased = np.union1d(emptied, groups[np.array([_gives_away(*pair) for pair in ids], bool)])

    # Untimed visits of a group that keeps its id need their bookings, to be known in an export.
    bookings = _bookings(data, groups if data.timed else erased)
    tables = {}
    for name in EVENT_TABLES:
        table = getattr(data, name)
        gone = table["owner"].isin(emptied if name.startswith("group") else users)
        table = table[~gone].reset_index(drop=True)
        if "booking" in table:
            table["booking"] = table["booking"].mask(table["booking"].isin(bookings), 0)
        if "recorder" in table:
            table["recorder"] = table["recorder"].mask(table["recorder"].isin(users), -1)
        tables[name] = table
    negatives = data.protocol.negatives
    tested = data.group_items[data.group_items["split"] == TEST]["owner"]
    return replace(
        data,
        users=_blanked(data.users, users),
        groups=_blanked(data.groups, erased),
        members=members,
        **tables,
        notes=[],
        removed=data.removed.with_users(wanted).with_reduced_groups(reduced.tolist()),
    ).with_protocol(negatives=negatives and negatives.take(np.flatnonzero(~tested.isin(emptied))))


def with_tombstones(data: Dataset, tombstones: Mapping[str, Iterable[str]]) -> Dataset:
    """Without the users that were removed from another data set."""
    removed = data.removed.joined(tombstones)
    if removed == data.removed:
        return data
    names = [name for name in data.users.lookup if name in removed]
    data = replace(data, removed=removed)
    return without_users(data, names) if names else data


def _gives_away(group: str, user: str) -> bool:
    """Whether a group's id is a hash, or holds the user's id other than in a longer number or,
    if that has one or two letters, in a longer word."""
    group, user = (unicodedata.normalize("NFKC", name).casefold() for name in (group, id_key(user)))
    letter = r"[^\W\d_]" if len(user) < 3 else "(?!)"
    before, after = (r"\d" if edge.isdigit() else letter for edge in (user[:1], user[-1:]))
    held = re.search(f"(?<!{before})0*{re.escape(user)}(?!{after})", group)
    return bool(held or _HASH.fullmatch(group))


def _bookings(data: Dataset, groups: np.ndarray) -> np.ndarray:
    """The hashes of the groups' booking ids, by which a booking system would name their members."""
    tables = [t for t in (data.group_items, data.group_ratings) if "booking" in t]
    found = [table["booking"][table["owner"].isin(groups)].to_numpy() for table in tables]
    return np.concatenate([np.zeros(0, np.int64), *found])


def _blanked(ids: Ids, numbers: np.ndarray) -> Ids:
    names = ids.names.copy()
    names[numbers] = ""
    return Ids(names)
