"""Splits data of our own layout so that no held-out event stands in the rest, in any form."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from ..assemble import NO_SPLIT
from ..dataset import EVENT_TABLES, Dataset
from ..options import DataOptions
from ..protocol import TRAIN
from .holdout import split
from .ratings import without_copied_ratings
from .twins import duplicates, first_twins
from .visits import without_copied_visits

_GROUP_TABLES = ("group_items", "group_ratings")
# Gives the `split` column of the named table, in place of one that was drawn at random.
Redraw = Callable[[Dataset, str], pd.Series]


def separated(data: Dataset, options: DataOptions, redraw: Redraw | None = None) -> Dataset:
    """The split data, with copies dropped and possible ones marked `doubtful`."""
    notes, distinct, repeated, twins = list(data.notes), {}, {}, {}
    for name in _GROUP_TABLES:
        events = getattr(data, name)
        if options.copies != "none" and (again := _duplicates(data, events)).any():
            events, repeated[name] = events[~again], events[again]
            notes.append(
                f"{again.sum():,} {'ratings' if 'rating' in events else 'visits'} look like "
                'duplicates and are counted once; if they are none, set copies = "none"'
            )
        twins[name] = first_twins(data.members, events)
        if "time" in events:
            events = events.assign(time=events["time"].groupby(twins[name]).transform("min"))
        distinct[name] = events
    parted = split(replace(data, **distinct, notes=notes), options)

    tables = {}
    for name in _GROUP_TABLES:
        events = getattr(parted, name)
        given = (distinct[name]["split"] != NO_SPLIT).all()
        drawn = not given or (name == "group_items" and options.split != "auto")
        by_time = name == "group_items" and parted.protocol.holdout == "time"
        if redraw and drawn and not by_time and len(events):
            events = events.assign(split=redraw(parted, name))
        together = events["split"].groupby(twins[name]).transform("max" if given else "first")
        tables[name] = events.assign(split=together)
        if name in repeated:
            extra = repeated[name].assign(split=np.int8(TRAIN), doubtful=True)
            tables[name] = pd.concat([tables[name].assign(doubtful=False), extra]).sort_index()
    return without_copies(replace(parted, **tables), options)


def without_copies(data: Dataset, options: DataOptions) -> Dataset:
    """Takes the copies of group events out of the members' own tables. `data` is already split."""
    rng = np.random.default_rng([options.split_seed, 1])  # not the numbers that made the split
    data = without_copied_visits(data, options.copies, rng)
    data = without_copied_ratings(data, options.copies, rng)
    tables = {name: getattr(data, name) for name in EVENT_TABLES}
    lean = {name: t.drop(columns="loose_booking", errors="ignore") for name, t in tables.items()}
    return replace(data, **lean)


def _duplicates(data: Dataset, events: pd.DataFrame) -> np.ndarray:
    """Groups of the same people count as one. Of rows that a given split parts, the held-out one
    stays."""
    order = np.argsort(-events["split"].to_numpy(), kind="stable")
    rosters = pd.util.hash_array(-1 - np.arange(len(data.members))) * (data.members.sizes == 0)
    np.add.at(rosters, data.members.owners(), pd.util.hash_array(data.members.items))
    by_roster = events.assign(owner=rosters[events["owner"].to_numpy()])
    again = np.empty(len(events), bool)
    again[order] = duplicates(by_roster.iloc[order], data.dates)
    return again
