"""Matches members' own rows with their groups' events, by booking and by time."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..dataset import Dataset
from .keys import DAY, same_time
from .lags import day_length, habitual
from .pairs import among, attendance, pairs_of, places_in

_KEYS = ["owner", "item", "split", "time", "booking", "loose_booking"]
_ENOUGH = 10  # cases from which a share means something


@dataclass(frozen=True)
class Matches:
    """Both tables hold only the (member, item) pairs that both have, numbered in `pair`.

    `rows` is indexed by place in the members' table. A row may be a `sure` copy of an event or a
    `probable` one, and has its `lag` after the nearest event where times can be compared.
    An attendance is `copied` if some row is one of those.
    """

    rows: pd.DataFrame
    attended: pd.DataFrame
    pairs: int
    times_tell: bool = False  # a row at another time is another event
    bookings_tell: bool = False  # so is a row with another booking

    def per_pair(self, table: pd.DataFrame) -> np.ndarray:
        return np.bincount(table["pair"], minlength=self.pairs)


def match(data: Dataset, own: pd.DataFrame, events: pd.DataFrame) -> Matches:
    """`own` is a table of members' rows and `events` the groups' table of the same kind."""
    everyone = attendance(data.members, events[[c for c in events if c in _KEYS]])
    attended_pair, distinct = pd.factorize(pairs_of(everyone))
    row_pair = places_in(pairs_of(own), distinct)
    shared = np.flatnonzero(row_pair >= 0)
    rows = own[[c for c in own if c in _KEYS]].iloc[shared].set_axis(shared)
    rows = rows.assign(pair=row_pair[shared], sure=False, probable=False)
    has_rows = np.bincount(rows["pair"], minlength=len(distinct)) > 0
    attended = everyone.assign(pair=attended_pair, copied=False)[has_rows[attended_pair]]
    attended = attended.reset_index(drop=True)
    if rows.empty:
        return Matches(rows, attended, len(distinct))

    booked = "booking" in rows and "booking" in attended
    timed = "time" in rows and "time" in attended and _comparable(own, events, rows, attended)
    nothing = np.full(len(rows), -1)
    by_booking = _by_booking(rows, attended) if booked else nothing
    by_time, probable = nothing, np.zeros(len(rows), bool)
    if timed:
        nearest = _nearest(rows, attended)
        rows["lag"] = rows["time"] - attended["time"].to_numpy()[nearest]
        day = day_length(events["time"].to_numpy(), data.dates)
        close, probable = _by_time(rows, attended, nearest, own, events, day)
        by_time = np.where(close | probable, nearest, -1)
        probable &= by_booking < 0
    source = np.where(by_booking >= 0, by_booking, by_time)
    rows["sure"], rows["probable"] = (source >= 0) & ~probable, probable
    attended["copied"] = among(np.arange(len(attended)), source)

    left = rows[source < 0], attended[~attended["copied"]]
    in_company = data.members.sizes[everyone["group"].to_numpy()] > 1
    if _one_row_each(*left, data, np.count_nonzero(in_company) - attended["copied"].sum()):
        return Matches(rows, attended, len(distinct))
    # A key that misses the copies which the other key finds cannot tell rows apart.
    times_tell = timed and not (
        _misses(by_time[by_booking >= 0])
        or _shared_by_members("time", *left)
        or (data.protocol.holdout != "time" and _mostly_later(left[0]["lag"]))
    )
    bookings_tell = False
    if booked:
        both = (rows["booking"] != 0).to_numpy() & (attended["booking"].to_numpy()[by_time] != 0)
        missed = _misses(by_booking[both & (by_time >= 0)])
        bookings_tell = not (missed or _shared_by_members("booking", *left))
    return Matches(rows, attended, len(distinct), times_tell, bookings_tell)


def _by_booking(rows: pd.DataFrame, attended: pd.DataFrame) -> np.ndarray:
    """The attendance that has each row's booking, or -1."""
    loose = "loose_booking" in rows and "loose_booking" in attended
    key = ["pair", "loose_booking" if loose else "booking"]
    booked = attended.loc[attended["booking"] != 0, key].drop_duplicates()
    found = rows[key].merge(booked.reset_index(), on=key, how="left")["index"]
    return np.where(rows["booking"] != 0, found.fillna(-1).to_numpy(np.int64), -1)


def _nearest(asking: pd.DataFrame, others: pd.DataFrame) -> np.ndarray:
    """For each of `asking`, the place in `others` of its pair's nearest in time, or -1."""
    left, right = (
        pd.DataFrame({"pair": t["pair"].to_numpy(np.int64), "time": t["time"].to_numpy(float)})
        .reset_index(names=name)
        .sort_values("time", kind="stable")
        for t, name in ((asking, "asking"), (others, "other"))
    )
    found = pd.merge_asof(left, right, on="time", by="pair", direction="nearest")
    places = np.empty(len(asking), np.int64)
    places[found["asking"]] = found["other"].fillna(-1)
    return places


def _by_time(
    rows: pd.DataFrame,
    attended: pd.DataFrame,
    nearest: np.ndarray,
    own: pd.DataFrame,
    events: pd.DataFrame,
    day: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Which rows are sure copies of their nearest events, and which are probable ones."""
    # Among timestamps, one that falls on midnight is no date.
    has_dates = day == DAY and any((t["time"] % DAY == 0).mean() > 0.2 for t in (own, events))
    times = attended["time"].to_numpy()
    sure = same_time(rows["time"].to_numpy(), times[nearest], has_dates)
    probable, rest = np.zeros(len(rows), bool), np.flatnonzero(~sure)
    if len(rest):
        moved = rows[["pair", "time"]].iloc[rest].copy()
        towards_middle = np.where(moved["time"] < np.median(times), 1, -1)
        moved["time"] += towards_middle * day * (7 if np.ptp(times) > 14 * day else 2)
        sure[rest], probable[rest] = habitual(
            lags=rows["lag"].to_numpy()[rest] / day,
            shifted=(moved["time"].to_numpy() - times[_nearest(moved, attended)]) / day,
            events=attended["event"].to_numpy()[nearest[rest]],
            count=len(events),
        )
    return sure, probable


def _comparable(
    own: pd.DataFrame, events: pd.DataFrame, rows: pd.DataFrame, attended: pd.DataFrame
) -> bool:
    """False where the tables count in different units, or one holds a placeholder."""
    mine, theirs = own["time"], events["time"]
    if min(len(mine), len(theirs)) < _ENOUGH:
        return True
    spans = mine.max() - mine.min(), theirs.max() - theirs.min()
    gap = max(mine.min() - theirs.max(), theirs.min() - mine.max())
    if gap > 10 * max(spans) or min(spans) == 0 or spans[0] < spans[1] / 50:
        return False
    once = [t[["pair", "time"]].drop_duplicates("pair", keep=False) for t in (rows, attended)]
    times = once[0].merge(once[1], on="pair").drop(columns="pair")[:100_000]
    if len(times) < _ENOUGH or (times.nunique() < 2).any():
        return True
    spreads = times.std()
    return not (spreads.max() > 3 * spreads.min() and times.corr("spearman").min(axis=None) > 0.5)


def _misses(found: np.ndarray) -> bool:
    return len(found) > 0 and float(np.mean(found < 0)) > 0.1


def _mostly_later(lags: pd.Series) -> bool:
    """As when members write an event down some days after it."""
    return (lags > 0).sum() >= max(3 * (lags < 0).sum(), _ENOUGH)


def _one_row_each(rows: pd.DataFrame, attended: pd.DataFrame, data: Dataset, asked: int) -> bool:
    """Whether most of the `asked` attendances have exactly one row, whatever its keys say: each
    member has a ticket of their own, say."""
    attended = attended[data.members.sizes[attended["group"].to_numpy()] > 1]
    pair = attended["pair"].to_numpy()
    had, went = (
        np.bincount(pairs, minlength=pair.max(initial=0) + 1)[pair]
        for pairs in (rows["pair"], pair)
    )
    some, exactly = int((had > 0).sum()), int((had == went).sum())
    return some >= max(0.6 * asked, _ENOUGH) and exactly > 0.8 * some


def _shared_by_members(key: str, rows: pd.DataFrame, attended: pd.DataFrame) -> bool:
    """Where several members of an event have rows, whether those mostly share one instant or one
    booking. They were together then, and the event's own key is of another kind."""
    attended = attended[among(attended["pair"].to_numpy(), rows["pair"].to_numpy())]
    several = attended[attended["event"].duplicated(keep=False)]
    rows = rows[rows.duplicated(["item", key], keep=False)]
    if key == "booking":
        rows = rows[rows[key] != 0]
        place = places_in(several["pair"].to_numpy(), rows["pair"].to_numpy())
    else:
        place = _nearest(several, rows)
    found = several[["event"]][place >= 0].assign(key=rows[key].to_numpy()[place[place >= 0]])
    together = found["event"][found.duplicated()].nunique()
    return together >= max(several["event"].nunique() / 2, _ENOUGH / 2)
