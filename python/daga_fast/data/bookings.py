"""Booking ids: which are real, and the 64-bit hashes that stand for them."""

import re
from collections.abc import Container, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from .io.table import Table
from .io.texts import Texts
from .io.values import NOT_GIVEN, id_key, label

_NO_BOOKING = re.compile(
    r"[-\u2013\u2014_.?*/ ]*|-1|n\.a\.?|nil|none|nat|unknown|undefined|missing|tb[acd]|pending"
    r"|\(?(blank|empty|none)\)?|no[ _-]?booking|walk[ _-]?in|xxx+"
)
_FILLER = re.compile(r"0+|9{4,}")  # a placeholder in some logs, and a real id in others


class SavedBookings:
    """The hashes that a data set holds, gathered when first asked for."""

    def __init__(self, data: Any) -> None:
        tables = data.user_items, data.group_items, data.user_ratings, data.group_ratings
        self._columns = [table["booking"].to_numpy() for table in tables if "booking" in table]

    @cached_property
    def _sorted(self) -> np.ndarray:
        return np.sort(np.concatenate([np.zeros(1, np.int64), *self._columns]))

    def __contains__(self, booking: Any) -> bool:
        place = self._sorted.searchsorted(booking)
        return bool(place < len(self._sorted) and self._sorted[place] == booking)


def booking_ids(table: Table) -> Texts:
    """The table's booking ids, with "" for a placeholder."""
    ids = table.ids("booking", optional=True)
    none = {name for name in ids.values if _is_placeholder(name)}
    fillers = [code for code, name in enumerate(ids.values) if _FILLER.fullmatch(id_key(name))]
    if fillers and len(ids) > 1:
        none |= {ids.values[code] for code in _overused(ids, fillers, table.text("item"), none)}
    return ids.respelled(lambda name: "" if name in none else name) if none else ids


def _is_placeholder(name: str) -> bool:
    word = label(id_key(name))
    return word in NOT_GIVEN or _NO_BOOKING.fullmatch(word) is not None


def _overused(ids: Texts, fillers: list[int], items: Texts, none: set[str]) -> list[int]:
    """A booking 0 is real where it is like the others: they count up from it, and it has no more
    items, and not many more rows, than they have."""
    rows = np.bincount(ids.codes)
    pairs = np.unique(ids.codes.astype(np.int64) << 32 | items.codes)
    spread = np.bincount(pairs >> 32)
    others = np.array([name not in none for name in ids.values])
    others[fillers] = False
    if not others.any():
        return [code for code in fillers if spread[code] > 1]
    numbers = [
        int(k) for k in map(id_key, ids.values) if k.isascii() and k.isdigit() and len(k) < 19
    ]

    def in_sequence(code: int) -> bool:
        own = int(id_key(ids.values[code])[:18])
        return any(0 < abs(number - own) <= 100 for number in numbers)

    return [
        code
        for code in fillers
        if not in_sequence(code)
        or spread[code] > spread[others].max()
        or rows[code] > 2 * rows[others].max()
    ]


def hashed(ids: Texts, known: Container[int] = ()) -> np.ndarray:
    """Each row's hash, the same for every spelling of an id; 0 for none.

    Folders of format 1 hashed the spelling itself. Where `known` holds that hash, it is kept.
    """
    keys = [id_key(name) for name in ids.values]
    hashes = _hashes(keys)
    if odd := [code for code, name in enumerate(ids.values) if name != keys[code]]:
        for code, spelled in zip(odd, _hashes([ids.values[c] for c in odd]).tolist(), strict=True):
            if spelled in known:
                hashes[code] = spelled
    if "" in keys:
        hashes[keys.index("")] = 0
    return hashes[ids.codes]


def _hashes(names: Sequence[str]) -> np.ndarray:
    return pd.util.hash_array(np.array(names, object), categorize=False).view(np.int64)
