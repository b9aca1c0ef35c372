"""The rows of `user_items` that repeat a group visit, or may do.

Left in, such a row gives a held-out visit away. Members get their groups' visits from `Index`
instead, and those come and go with the visits.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from ..dataset import Dataset
from ..protocol import ADDED, TRAIN
from .matching import Matches, match
from .returns import Returns


def without_copied_visits(data: Dataset, copies: str, rng: np.random.Generator) -> Dataset:
    """Drops sure copies and marks possible ones `doubtful`. `copies` is the option of that name."""
    data = data.with_protocol(copies="none" if copies == "none" else "all")
    own, visits = data.user_items, data.up_to(ADDED).group_items
    if own.empty or visits.empty:
        return data
    matches = match(data, own, visits)
    sure = _marked(own, matches.rows["sure"])
    doubtful = np.zeros(len(own), bool)
    if copies != "none" and len(matches.rows):
        possible, exact = _possible(data, visits, matches, sure, rng)
        if exact or copies != "auto":  # the data or the caller says that they are copies
            sure |= possible
        else:
            doubtful = possible
    notes = list(data.notes)
    if doubtful.any():
        own = own.assign(doubtful=doubtful)
        notes.append(
            f"{doubtful.sum():,} rows of user_items may repeat a group visit and are counted as "
            'that visit; if none does, set copies = "none"'
        )
    if sure.any():
        own = own[~sure].reset_index(drop=True)
        notes.append(
            f"{sure.sum():,} rows of user_items repeat a group visit and are counted as that visit"
        )
    return replace(data, user_items=own, notes=notes)


def copies_among(batch: Dataset) -> np.ndarray:
    """Which rows of `user_items` are copies of the group visits beside them, sure or possible.
    For events that are added after training, where nothing is held out."""
    own, visits = batch.user_items, batch.group_items
    if own.empty or visits.empty:
        return np.zeros(len(own), bool)
    matches = match(batch, own, visits)
    found = matches.rows["sure"]
    if batch.protocol.copies != "none":
        possible = _counted_off(matches, _rows_for_each_visit(matches))
        found = found | matches.rows["probable"] | possible
    return _marked(own, found)


def _marked(own: pd.DataFrame, wanted: pd.Series) -> np.ndarray:
    """From a mask over `Matches.rows` to one over the whole table."""
    mask = np.zeros(len(own), bool)
    mask[wanted.index[wanted]] = True
    return mask


def _possible(
    data: Dataset,
    visits: pd.DataFrame,
    matches: Matches,
    sure: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, bool]:
    """The possible copies to leave out, and whether they are exactly the copies."""
    own, rows, attended = data.user_items, matches.rows, matches.attended
    each = _rows_for_each_visit(matches)
    doubtful = rows["probable"] | _counted_off(matches, each)
    if not doubtful.any():
        return _marked(own, doubtful), False
    returns = Returns.of(data, visits, rng)
    if returns.too_many(sure | _marked(own, doubtful)):  # so visits leave several rows
        doubtful |= _counted_off(matches, len(rows))
    elif _every_attendance_has_its_rows(data, visits, matches, each):
        return _marked(own, doubtful), True

    # With all of them out, no answer in training might stand in a member's own history, and a
    # model would learn to avoid the members' favourites. So some stay, of training visits alone.
    held_out = matches.per_pair(attended[attended["split"] > TRAIN]) > 0
    keepable = doubtful & ~held_out[rows["pair"]]
    share = returns.share_to_keep(sure | _marked(own, doubtful), _marked(own, keepable))
    kept = keepable & (rng.random(matches.pairs) < share)[rows["pair"]]
    return _marked(own, doubtful & ~kept), False


def _counted_off(matches: Matches, each: int) -> pd.Series:
    """Gives each attendance that has no copy yet `each` rows which no key tells apart from it."""
    rows, attended = matches.rows, matches.attended[~matches.attended["copied"]]
    taken = pd.Series(False, rows.index)
    if matches.times_tell or rows.empty:
        return taken
    if "lag" in rows:
        rows = rows.iloc[np.argsort(rows["lag"].abs().to_numpy(), kind="stable")]
    free = ~(rows["sure"] | rows["probable"])
    turns = [(attended, free)]
    if matches.bookings_tell:
        booked = attended["booking"] != 0
        turns = [(attended[booked], free & (rows["booking"] == 0)), (attended[~booked], free)]
    for asking, offered in turns:
        pair = rows["pair"][offered & ~taken[rows.index]]
        due = pair.groupby(pair).cumcount() < each * matches.per_pair(asking)[pair]
        taken[due.index[due]] = True
    return taken


def _rows_for_each_visit(matches: Matches) -> int:
    """More than 1 where most pairs have just so many rows for each visit: the export repeats."""
    had = matches.per_pair(matches.rows[~matches.rows["sure"]])
    went = matches.per_pair(matches.attended[~matches.attended["copied"]])
    had, went = (counts[(had > 0) & (went > 0)] for counts in (had, went))
    ratios = np.bincount(had[had % went == 0] // went[had % went == 0], minlength=1)
    return int(ratios.argmax()) if ratios.max() > max(0.8 * len(had), 10) else 1


def _every_attendance_has_its_rows(
    data: Dataset, visits: pd.DataFrame, matches: Matches, each: int
) -> bool:
    """Then every member records every visit, even a repeated one, and counting off is exact."""
    had, went = matches.per_pair(matches.rows), matches.per_pair(matches.attended)
    covered = had >= each * went
    everyone = data.members.sizes[visits["owner"].to_numpy()].sum()
    repeated = went > 1
    return bool(
        went[covered].sum() > 0.95 * everyone
        and (had > each).any()
        and went[had == each * went].sum() > everyone / 2
        and covered[repeated].sum() >= 0.9 * repeated.sum()
    )
