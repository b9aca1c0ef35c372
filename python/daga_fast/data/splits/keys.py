"""What says of one row and one group event, with nothing else to go by, that they are the same."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..io.times import DAY

# How far a moment in UTC can lie from the start of its own date, over all time zones, in days.
DATE_REACH = (-14 / 24, 36 / 24)
_SPELLINGS = (
    (r"\.0+$", ""),
    (r"[^\pL\pN]", ""),
    (r"^\pL*0*(\d.*)$", r"\1"),
    (r"^(\d{3,})\pL+$", r"\1"),
)


def loose_bookings(cells: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """A 64-bit hash that is the same for 1000, 1000.0, bk-1000 and BK001000; 0 for a blank."""
    distinct = pc.unique(cells)
    core = pc.utf8_lower(distinct)
    for pattern, replacement in _SPELLINGS:
        core = pc.replace_substring_regex(core, pattern, replacement)
    names = core.to_numpy(zero_copy_only=False)
    hashes = np.where(names == "", 0, pd.util.hash_array(names, categorize=False).view(np.int64))
    return hashes[np.asarray(pc.index_in(cells, distinct))]


def same_time(first: np.ndarray, second: np.ndarray, dates: bool) -> np.ndarray:
    """Whether the times are equal, or one is a date and the other a moment of it in some zone."""
    same = first == second
    if dates:
        for date, moment in ((first, second), (second, first)):
            into = (moment - date) / DAY
            within = (DATE_REACH[0] <= into) & (into < DATE_REACH[1])
            same = same | (date % DAY == 0) & (moment % DAY != 0) & within
    return same
