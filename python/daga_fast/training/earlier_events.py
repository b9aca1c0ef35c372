"""Finds an earlier model's group events in new data, whose ids are numbered otherwise."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..data import Dataset
from ..data.protocol import TEST
from ..evaluation.report import without_trained
from ..models.warm import numbers_in

_TABLES = ("group_items", "group_ratings")


def earlier_splits(data: Dataset, table: str, *, earlier: Dataset) -> pd.Series:
    """The table's `split`, in which each event that `earlier` holds is where it was. So are the new
    visits of a group that was placed whole."""
    new, old = (getattr(some, table) for some in _numbered_alike(data, earlier))
    old = old[old["split"] <= TEST]
    if new.empty or old.empty or data.protocol.holdout != earlier.protocol.holdout:
        return new["split"]
    if "doubtful" in old:
        old = old[~old["doubtful"]]
    keys = [name for name in ("owner", "item", "time", "rating") if name in new and name in old]
    new_keys, old_keys = (
        events[keys].assign(repeat=events.groupby(keys, dropna=False).cumcount())
        for events in (new, old)
    )
    found = new_keys.merge(old_keys.assign(split=old["split"]), how="left")["split"]
    found = found.set_axis(new.index)
    if table == "group_items" and data.protocol.holdout == "group":
        found = found.groupby(data.group_items["owner"]).transform("min")
    return found.fillna(new["split"]).astype(np.int8)


def without_earlier_training(data: Dataset, earlier: Dataset) -> Dataset:
    """Held-out events that the earlier model was trained on become training events."""
    moved = without_trained(*_numbered_alike(data, earlier))
    tables: dict[str, Any] = {
        name: getattr(data, name).assign(split=getattr(moved, name)["split"]) for name in _TABLES
    }
    return replace(moved, **tables)


def _numbered_alike(data: Dataset, earlier: Dataset) -> tuple[Dataset, Dataset]:
    """Both, with the events' items numbered as in `data`, and one owner for all the groups of the
    same people, since an export may name its groups anew. A group whose members have changed is
    found by its id."""
    first_with: dict[frozenset[int], int] = {}
    owners = np.arange(len(data.members))
    for group in np.flatnonzero(data.members.sizes).tolist():
        owners[group] = first_with.setdefault(frozenset(data.members[group].tolist()), group)
    users = numbers_in(data.users, earlier.users)
    earlier_owners = np.append(owners, -1)[numbers_in(data.groups, earlier.groups)]
    for group, by_id in enumerate(earlier_owners.tolist()):
        people = frozenset(users[earlier.members[group]].tolist()) - {-1}
        earlier_owners[group] = first_with.get(people, by_id)
    return (
        _renumbered(data, owners=owners, items=np.arange(len(data.items))),
        _renumbered(earlier, owners=earlier_owners, items=numbers_in(data.items, earlier.items)),
    )


def _renumbered(data: Dataset, *, owners: np.ndarray, items: np.ndarray) -> Dataset:
    tables: dict[str, Any] = {name: getattr(data, name) for name in _TABLES}
    for name, events in tables.items():
        tables[name] = events.assign(owner=owners[events["owner"]], item=items[events["item"]])
    return replace(data, **tables)
