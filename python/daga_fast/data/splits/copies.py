"""Finds the rows of `user_items` that only repeat a group visit.

Left in, such a row gives a held-out visit away. It is taken out, and `Index` gives members the
visits of their groups, which come and go with those visits.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..dataset import Dataset
from ..io.times import DAY
from ..protocol import TRAIN


def without_copies(data: Dataset, mode: str, visits: pd.DataFrame | None = None) -> Dataset:
    """Rows match by booking or by time where both tables have one. Otherwise `mode` says how many
    members record each visit: "all", "one", "none", or "auto" to choose between "all" and "none".

    `visits` are the group visits to look for; by default all.
    """
    own, visits = data.user_items, data.group_items if visits is None else visits
    if own.empty or visits.empty:
        return data.with_protocol(copies="none" if mode == "auto" else mode)
    attended = _attendance(data, visits)
    # Only pairs that both tables hold can be copies, and those are few.
    shared = _among(_pairs(own), _pairs(attended))
    rows = own[shared].assign(row=np.flatnonzero(shared))
    by_booking, by_time = (
        ("booking" in own and "booking" in visits),
        ("time" in own and "time" in visits),
    )
    found = [np.zeros(0, np.int64)]
    if by_booking:
        booked = attended[attended["booking"] != 0]
        found.append(rows.merge(booked, on=["owner", "item", "booking"])["row"].to_numpy())
    if by_time:
        found.append(_near_in_time(rows, attended, DAY if data.dates else 0.0))
    if mode == "auto":
        mode = "all" if not (by_booking or by_time) and share_recorded(data, all) > 0.5 else "none"
    if mode != "none" and not (by_booking or by_time):
        paired = _counted_off(rows, attended, mode)
        found.append(paired["row"].to_numpy())
        if mode == "one":  # the visit stays in that member's history alone
            recorder = pd.Series(paired["owner"].to_numpy(), visits.index[paired["visit"]])
            column = recorder.reindex(data.group_items.index, fill_value=-1)
            data = replace(data, group_items=data.group_items.assign(recorder=column))
    solo = np.ones(len(own), bool)
    solo[np.concatenate(found)] = False
    if solo.all():
        return data.with_protocol(copies=mode)
    note = (
        f"{(~solo).sum():,} rows of user_items repeat a group visit and are counted as that visit"
    )
    kept = own[solo].reset_index(drop=True)
    return replace(data, user_items=kept, notes=[*data.notes, note]).with_protocol(copies=mode)


def share_recorded(data: Dataset, members: object) -> float:
    """The share of training visits whose item is in the history of `all` or `any` members. Members
    with no history at all do not count."""
    attended = _attendance(data, data.group_items[data.group_items["split"] <= TRAIN])
    attended = attended[attended["owner"].isin(data.user_items["owner"].unique())]
    wanted, own = _pairs(attended), _pairs(data.user_items)
    has = pd.Series(_among(wanted, own[_among(own, wanted)]))  # hashes the smaller side alone
    by_visit = has.groupby(attended["visit"].to_numpy())
    return float((by_visit.all() if members is all else by_visit.any()).mean()) if len(has) else 0.0


def _pairs(frame: pd.DataFrame) -> np.ndarray:
    return frame["owner"].to_numpy(np.int64) << 32 | frame["item"].to_numpy()


def _among(values: np.ndarray, pool: np.ndarray) -> np.ndarray:
    """`np.isin`, which is many times slower on tens of millions of distinct values."""
    return np.asarray(pc.is_in(pa.array(values), pa.array(pool)))


def _attendance(data: Dataset, visits: pd.DataFrame) -> pd.DataFrame:
    """One row for each member of each visit, with that member as its owner."""
    members = data.members.take(visits["owner"].to_numpy())
    visit = members.owners()
    rows = visits.iloc[visit].rename(columns={"owner": "group"}).reset_index(drop=True)
    return rows.assign(owner=members.items.astype(np.int32), visit=visit)


def _near_in_time(rows: pd.DataFrame, attended: pd.DataFrame, reach: float) -> np.ndarray:
    """Dates match within a day, as one table may hold the day and the other the minute."""
    left, right = (frame.sort_values("time") for frame in (rows, attended))
    matched = pd.merge_asof(
        left[["owner", "item", "time", "row"]],
        right[["owner", "item", "time", "visit"]],
        on="time",
        by=["owner", "item"],
        tolerance=max(reach - 1e-3, 0.0),
        direction="nearest",
    )
    return matched["row"][matched["visit"].notna()].to_numpy()


def _counted_off(rows: pd.DataFrame, attended: pd.DataFrame, mode: str) -> pd.DataFrame:
    """Pairs one row with each visit ("one"), or with each member of each visit ("all")."""
    by = ["owner" if mode == "all" else "group", "item"]
    if mode == "one":
        rows = rows.merge(
            attended[["owner", "item", "group"]].drop_duplicates(), on=["owner", "item"]
        )
        attended = attended.drop_duplicates("visit")
    rows, attended = (t.assign(turn=t.groupby(by).cumcount()) for t in (rows, attended))
    return rows.merge(attended[[*by, "turn", "visit"]], on=[*by, "turn"])
