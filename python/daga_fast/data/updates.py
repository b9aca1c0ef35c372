"""Changes to a data set after training."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ..errors import InputError
from .assemble import assemble, without_repeats
from .dataset import Dataset
from .ids import sample
from .lists import Lists
from .load import Source, read_tables
from .options import DataOptions
from .protocol import ADDED, TRAIN
from .splits.copies import without_copies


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
        added = added.assign(split=np.int8(TRAIN if data.protocol.published else ADDED))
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
    if data.protocol.joined_histories:
        # A copy with a time or a booking may belong to a visit of an earlier export.
        exact = any(c in data.group_items and c in new.user_items for c in ("time", "booking"))
        earlier = joined("group_items", data.group_items, new.group_items) if exact else None
        new = without_copies(new, data.protocol.copies, earlier)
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
