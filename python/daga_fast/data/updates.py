"""Changes to a data set after training."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from ..errors import InputError
from .assemble import assemble, without_repeats
from .dataset import TEST, TRAIN, DataOptions, Dataset
from .ids import Ids, sample, text
from .lists import Lists
from .load import Source, read_tables
from .splits.copies import without_copies

ADDED = TEST + 1  # the split of events added to a user's own data, which `evaluate` never sees


def with_events(data: Dataset, source: Source, options: DataOptions) -> Dataset:
    """Adds `members`, `user_items`, `group_items` and `items`. Known ids keep their numbers."""
    tables = read_tables(source, options)
    if other := set(tables) - {"members", "user_items", "group_items", "items"}:
        raise InputError(f"{sample(other)} cannot be added to a trained model; train again")
    new = assemble(tables, options, data)
    if (
        new.dates != data.dates
        and ("time" in new.group_items or "time" in new.user_items)
        and data.timed
    ):
        raise InputError("one of the model and the new events has dates, the other plain numbers")
    shape = len(new.groups), len(new.users)
    owners = np.append(data.members.owners(), new.members.owners())
    people = np.append(data.members.items, new.members.items)
    members = Lists.of_pairs(owners, people, shape).with_values(None)
    if len(lone := new.group_items["owner"][members.sizes[new.group_items["owner"]] == 0]):
        raise InputError(
            f"no members are known for the groups {sample(new.groups.names[lone.unique()])}"
        )

    def joined(name: str, old: pd.DataFrame, added: pd.DataFrame) -> pd.DataFrame:
        added = added.assign(split=np.int8(TRAIN if data.published else ADDED))
        if old.empty or added.empty:
            return old if added.empty else added
        if "time" in old and "time" not in added:
            raise InputError(f"the model's {name} have times, so the new ones need a time column")
        both = pd.concat(
            [old, added if "time" in old else added.drop(columns="time", errors="ignore")],
            ignore_index=True,
        )
        for column, none in (("booking", 0), ("recorder", -1)):
            if column in both:  # not by way of NaN, which would round them
                both[column] = np.concatenate(
                    [t.get(column, np.full(len(t), none)) for t in (old, added)]
                )
        if "time" in added and "time" not in old:  # the old events count as older than any new one
            earlier = added["time"].min() - 1 - np.arange(len(old)) * 1e-3  # distinct: no repeats
            both["time"] = np.append(earlier, added["time"])
        return without_repeats(both)

    columns = {}
    for name in {*data.item_columns, *new.item_columns}:
        old = data.item_columns.get(name, [])
        cells = new.item_columns.get(name, [""] * len(new.items))
        columns[name] = [cell or (old[i] if i < len(old) else "") for i, cell in enumerate(cells)]
    new = replace(new, members=members)
    if data.joined:
        # A copy with a time or a booking may belong to a visit of an earlier export.
        exact = any(c in data.group_items and c in new.user_items for c in ("time", "booking"))
        earlier = joined("group_items", data.group_items, new.group_items) if exact else None
        new = without_copies(new, data.copies, earlier)
    return replace(
        data,
        users=new.users,
        items=new.items,
        groups=new.groups,
        members=members,
        group_items=joined("group_items", data.group_items, new.group_items),
        user_items=joined("user_items", data.user_items, new.user_items),
        item_columns=columns,
        dates=data.dates or new.dates,
    )


def without_users(data: Dataset, names: Iterable[object]) -> Dataset:
    """Drops the users' ids, memberships, visits and ratings, and any group that is left empty.
    Their numbers stay, under an empty name that no request can give."""
    wanted = [text(name) for name in names]
    if unknown := [name for name in wanted if name not in data.users.lookup]:
        raise InputError(f"unknown users: {sample(unknown)}")
    users = np.array([data.users.lookup[name] for name in wanted], np.int64)
    members = data.members.keep(~np.isin(data.members.items, users))
    groups = np.flatnonzero((members.sizes == 0) & (data.members.sizes > 0))

    def blanked(ids: Ids, numbers: np.ndarray) -> Ids:
        names = ids.names.copy()
        names[numbers] = ""
        return Ids(names)

    def others(table: pd.DataFrame, owners: np.ndarray) -> pd.DataFrame:
        return table[~table["owner"].isin(owners)].reset_index(drop=True)

    visits = others(data.group_items, groups)
    if "recorder" in visits:
        visits["recorder"] = visits["recorder"].mask(visits["recorder"].isin(users), -1)
    tested = data.group_items[data.group_items["split"] == TEST]["owner"]
    return replace(
        data,
        users=blanked(data.users, users),
        groups=blanked(data.groups, groups),
        members=members,
        user_items=others(data.user_items, users),
        user_ratings=others(data.user_ratings, users),
        group_items=visits,
        group_ratings=others(data.group_ratings, groups),
        negatives=data.negatives and data.negatives.take(np.flatnonzero(~tested.isin(groups))),
        notes=[],
    )
