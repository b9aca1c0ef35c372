"""Takes users out of a data set."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from ..errors import InputError
from .dataset import Dataset
from .ids import Ids, sample, text
from .protocol import TEST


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
    negatives = data.protocol.negatives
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
        notes=[],
    ).with_protocol(negatives=negatives and negatives.take(np.flatnonzero(~tested.isin(groups))))
