"""The copies in Mafengwo's and CAMRa2011's layout, which has neither times nor bookings.

That layout leaves a test visit's copy out of the histories, so a training visit's must be hidden
whenever the visit is.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from ..dataset import Dataset
from ..options import DataOptions
from ..protocol import TRAIN
from .pairs import among, attendance, pairs_of


def without_training_copies(data: Dataset, options: DataOptions) -> Dataset:
    """Counts one row off for each member of a training visit, or for its one `recorder`."""
    own, visits = data.user_items, data.group_items[data.group_items["split"] == TRAIN]
    attended, copies = attendance(data.members, visits), options.copies
    if copies == "auto":
        copies = "one" if _share_recorded(own, attended) > 0.5 else "none"
    if copies == "none":
        return data.with_protocol(joined_histories=options.split == "auto")
    shared = among(pairs_of(own), pairs_of(attended))
    paired = _counted_off(own[shared].assign(row=np.flatnonzero(shared)), attended, copies)
    if copies == "one":  # the visit stays in that member's history alone
        recorder = pd.Series(paired["owner"].to_numpy(), visits.index[paired["event"]])
        column = recorder.reindex(data.group_items.index, fill_value=-1)
        data = replace(data, group_items=data.group_items.assign(recorder=column))
    if len(rows := paired["row"].unique()):
        note = (
            f"{len(rows):,} rows of user_items repeat a group visit and are counted as that visit"
        )
        kept = own.drop(own.index[rows]).reset_index(drop=True)
        data = replace(data, user_items=kept, notes=[*data.notes, note])
    return data.with_protocol(copies=copies)


def _share_recorded(own: pd.DataFrame, attended: pd.DataFrame) -> float:
    """The share of visits whose item is in a member's history, where any member has one."""
    attended = attended[attended["owner"].isin(own["owner"].unique())]
    has = pd.Series(among(pairs_of(attended), pairs_of(own)))
    return float(has.groupby(attended["event"].to_numpy()).any().mean()) if len(has) else 0.0


def _counted_off(rows: pd.DataFrame, attended: pd.DataFrame, copies: str) -> pd.DataFrame:
    """Pairs one row with each visit ("one"), or with each member of each visit ("all")."""
    by = ["owner" if copies == "all" else "group", "item"]
    if copies == "one":
        rosters = attended[["owner", "item", "group"]].drop_duplicates()
        rows, attended = (
            rows.merge(rosters, on=["owner", "item"]),
            attended.drop_duplicates("event"),
        )
    rows, attended = (t.assign(turn=t.groupby(by).cumcount()) for t in (rows, attended))
    return rows.merge(attended[[*by, "turn", "event"]], on=[*by, "turn"])
