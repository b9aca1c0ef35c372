"""The users' own ids, and the numbers that stand for them."""

import csv
from collections.abc import Iterable
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


class Ids:
    def __init__(self, names: Iterable[str] | pa.Array = ()) -> None:
        self.array = names if isinstance(names, pa.Array) else pa.array(names, pa.string())

    @classmethod
    def of_columns(cls, columns: Iterable[pa.ChunkedArray]) -> Self:
        """Sorted, so that the order of rows in a file changes nothing."""
        distinct = pa.chunked_array([pc.unique(column) for column in columns], pa.string())
        return cls(pc.unique(distinct).sort())

    def __len__(self) -> int:
        return len(self.array)

    @cached_property
    def names(self) -> np.ndarray:
        return self.array.to_numpy(zero_copy_only=False)

    @cached_property
    def lookup(self) -> dict[str, int]:
        return {name: code for code, name in enumerate(self.names) if name}

    def codes(self, names: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """-1 for an unknown id."""
        return pc.index_in(names, self.array).fill_null(-1).to_numpy().copy()

    def spelled_alike(self, names: pa.ChunkedArray) -> pa.ChunkedArray:
        """A column of 516.0 as 516, if that is how these ids are written."""
        return as_integers(names) if all_floats(names) and not all_floats(self.array) else names

    def extended(self, names: pa.Array) -> "Ids":
        """With the unknown ones of the distinct `names` at the end."""
        return Ids(pa.concat_arrays([self.array, names.filter(self.codes(names) < 0)]))


def all_floats(names: pa.Array | pa.ChunkedArray) -> bool:
    """Whether every id is a whole number that was written as a float, as 516.0."""
    return bool(pc.all(pc.match_substring_regex(names, r"^-?\d+\.0$")).as_py())


def as_integers(names: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.utf8_slice_codeunits(names, 0, -2)


def text(value: object) -> str:
    """An id as a caller gave it."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        value = int(value)
    return str(value).strip()


def id_list(values: Iterable[object] | str) -> list[str]:
    """A lone id stands for a list of one."""
    single = isinstance(values, str) or not isinstance(values, Iterable)
    return [
        value.strip() if type(value) is str else text(value)
        for value in ([values] if single else values)
    ]


def split_ids(cell: str) -> list[str]:
    """Ids between commas. One that holds a comma stands in double quotes, as in CSV."""
    cells = next(csv.reader([cell.replace("\n", ",").replace("\r", "")], skipinitialspace=True), [])
    return [name.strip() for name in cells if name.strip()]


def sample(names: Iterable[object], count: int = 3) -> str:
    """The first few, quoted, for a message."""
    first = [repr(str(name)) for name, _ in zip(names, range(count + 1), strict=False)]
    return ", ".join(first[:count]) + (", ..." if len(first) > count else "")
