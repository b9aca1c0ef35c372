"""(Owner, item) pairs as single numbers, and the attendance that joins members to group events."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..lists import Lists


def pairs_of(table: pd.DataFrame) -> np.ndarray:
    return table["owner"].to_numpy(np.int64) << 32 | table["item"].to_numpy()


def places_in(values: np.ndarray, pool: np.ndarray) -> np.ndarray:
    """Where each value first stands in `pool`, or -1. Only `pool` is hashed."""
    return np.asarray(pc.index_in(pa.array(values), pa.array(pool)).fill_null(-1))


def among(values: np.ndarray, pool: np.ndarray) -> np.ndarray:
    """`np.isin`, which is many times slower on tens of millions of distinct values."""
    return places_in(values, pool) >= 0


def attendance(members: Lists, events: pd.DataFrame) -> pd.DataFrame:
    """One row for each member of each group event, with that member as its `owner`, and the
    event's `group` and its place among `events`, as `event`."""
    people = members.take(events["owner"].to_numpy())
    event = people.owners()
    rows = events.iloc[event].rename(columns={"owner": "group"}).reset_index(drop=True)
    return rows.assign(owner=people.items.astype(np.int32), event=event)
