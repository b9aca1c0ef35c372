"""A column of text, with each distinct value held once, so that a rule runs once for each."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Texts:
    values: list[str]  # distinct
    codes: np.ndarray  # each row's place in `values`

    @classmethod
    def of(cls, cells: Iterable[str], rows: np.ndarray | None = None) -> "Texts":
        """With `rows`, row i holds the cell numbered `rows[i]`."""
        places: dict[str, int] = {}
        codes = np.array([places.setdefault(cell, len(places)) for cell in cells], np.int32)
        return cls(list(places), codes if rows is None else codes[rows])

    @classmethod
    def joined(cls, parts: "Sequence[Texts]") -> "Texts":
        """End to end."""
        starts = np.cumsum([0, *(len(part.values) for part in parts[:-1])])
        rows = np.concatenate(
            [part.codes + start for part, start in zip(parts, starts, strict=True)]
        )
        return cls.of((value for part in parts for value in part.values), rows)

    def __len__(self) -> int:
        return len(self.codes)

    def map(self, rule: Callable[[str], Any], dtype: type) -> np.ndarray:
        """`rule` of each row."""
        return np.array([rule(value) for value in self.values], dtype)[self.codes]

    def respelled(self, rule: Callable[[str], str]) -> "Texts":
        return Texts.of(map(rule, self.values), self.codes)

    def array(self) -> np.ndarray:
        return np.array(self.values, object)[self.codes]

    def tolist(self) -> list[str]:
        return self.array().tolist()
