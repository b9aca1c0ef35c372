"""The values of a context, which match whatever their case and Unicode form."""

import functools
from collections.abc import Iterable, Sequence

import numpy as np

from .io.texts import Texts
from .io.values import NOT_GIVEN, id_key, label


def _alike(value: str) -> str:
    return label(id_key(value))


def given(value: str) -> str:
    """The value, or "" for NA and its like."""
    return "" if label(value) in NOT_GIVEN else value


def context_values(columns: Iterable[Texts], before: Sequence[str] = ()) -> list[str]:
    """Those from `before`, and then the new ones, sorted."""
    values, known = list(before), set(map(_alike, before))
    for value in sorted(set().union(*(column.values for column in columns))):
        if given(value) and _alike(value) not in known:
            values.append(value)
            known.add(_alike(value))
    return values


@functools.lru_cache(maxsize=64)
def _places(values: tuple[str, ...]) -> dict[str, int]:
    alike = {_alike(value): place for place, value in reversed(list(enumerate(values)))}
    return alike | {value: place for place, value in enumerate(values)}


def context_codes(values: Sequence[str], cells: Texts) -> np.ndarray:
    """Each cell's place among a context's values; -1 for none."""
    places = _places(tuple(values))
    return cells.map(lambda cell: places.get(cell, places.get(_alike(cell), -1)), np.int32)


def context_code(values: Sequence[str], value: str) -> int:
    return int(context_codes(values, Texts.of([value]))[0])
