"""The users' own ids, and the numbers that stand for them.

An id keeps its spelling, and is found by any spelling with the same `id_key`.
"""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from ..errors import InputError
from .io.texts import Texts
from .io.values import id_key, is_list, plain, sample, spelling, split_ids, value_fault

__all__ = ["Ids", "id_key", "id_list", "sample", "split_ids", "text"]


class Lookup(dict[str, int]):
    """Numbers by id. The very spelling comes first, as a folder may hold both 516 and 516.0."""

    def __init__(self) -> None:
        self._by_key: dict[str, int] = {}  # the ids that are not spelled as their key

    def enter(self, name: str, code: int) -> None:
        self[name] = code
        if (key := id_key(name)) != name:
            self._by_key.setdefault(key, code)

    def get(self, name: str, default: Any = None) -> Any:
        code = dict.get(self, name)
        if code is None and isinstance(name, str):
            code = dict.get(self, key := id_key(name), self._by_key.get(key))
        return default if code is None else code

    def __contains__(self, name: Any) -> bool:
        return dict.__contains__(self, name) or self.get(name) is not None

    def __missing__(self, name: str) -> int:
        if (code := self.get(name)) is None:
            raise KeyError(name)
        return code


class Ids:
    """Numbered from 0. An empty name holds the place of an id that is gone."""

    def __init__(self, names: Iterable[str] | pa.Array = ()) -> None:
        names = names.to_pylist() if isinstance(names, pa.Array) else list(names)
        self._names = np.array(names, object)  # with room to grow past `_count`
        self._count = len(names)
        self._lookup: Lookup | None = None
        self._array = pa.array([], pa.string())

    @classmethod
    def of_columns(cls, columns: Iterable[Texts]) -> Self:
        """One spelling of each id, the key itself if it occurs. Sorted, so that the order of rows
        in a file changes nothing. A column of floats takes on the others' whole numbers."""
        spelled = [column.values for column in columns if column.values]
        floats = [all(name == id_key(name) + ".0" for name in names) for names in spelled]
        if not all(floats):
            spelled = [
                list(map(id_key, names)) if whole else names
                for names, whole in zip(spelled, floats, strict=True)
            ]
        chosen: dict[str, str] = {}
        for name in sorted(set().union(*spelled)):
            if (key := id_key(name)) not in chosen or key == name:
                chosen[key] = name
        return cls(sorted(chosen.values()))

    def __len__(self) -> int:
        return self._count

    @property
    def names(self) -> np.ndarray:
        count = self._count  # first, as another thread may be adding
        return self._names[:count]

    @property
    def array(self) -> pa.Array:
        array, names = self._array, self.names
        if len(array) < len(names):
            rest = pa.array(names[len(array) :], pa.string())
            array = self._array = pa.concat_arrays([array, rest])
        return array

    @property
    def lookup(self) -> Lookup:
        if self._lookup is None:
            lookup = Lookup()
            for code, name in enumerate(self.names.tolist()):
                if name:
                    lookup.enter(name, code)
            if self._lookup is None:  # or another thread was first, and may have added since
                self._lookup = lookup
        return self._lookup

    def codes(self, names: Texts) -> np.ndarray:
        """-1 for an unknown id."""
        find = self.lookup.get
        return names.map(lambda name: find(name, -1), np.int32)

    def add(self, name: str) -> int:
        """The id's number, which is the next one if it is new. One thread at a time may add."""
        lookup = self.lookup
        if (code := lookup.get(name)) is None:
            code = self._count
            if code == len(self._names):
                self._names = np.concatenate([self._names, np.empty(code // 2 + 16, object)])
            self._names[code] = name
            self._count += 1
            lookup.enter(name, code)
        return code

    def extend(self, names: Texts) -> np.ndarray:
        """Each row's number, after the new ids were added in sorted order."""
        for name in sorted(name for name in names.values if name not in self.lookup):
            self.add(name)
        return self.codes(names)

    def copy(self) -> "Ids":
        return Ids(self.names.tolist())

    def __reduce__(self) -> tuple:
        return Ids, (self.names.tolist(),)


def text(value: object) -> str:
    """An id as a caller gave it; "" for a missing one."""
    if type(value) not in (str, int) and (fault := value_fault(value)):
        raise InputError(f"{repr(value)[:60]} {fault}")
    return spelling(value)


def id_list(values: Any) -> list[str]:
    """A lone id stands for a list of one."""
    if type(values) not in (list, tuple):
        if isinstance(values, pd.DataFrame | pa.Table) or hasattr(values, "get_columns"):
            raise InputError("a table is no list of ids; give one of its columns")
        values = plain(values)
        if isinstance(values, np.ndarray | pd.Series | pd.Index) and values.dtype.kind in "iu":
            values = values.tolist()  # Python's integers are spelled many times sooner
        elif isinstance(values, pd.Series | pd.Index):
            values = values.array  # whose floats keep their width
        elif values is None:
            values = ()
        elif not is_list(values) and not isinstance(values, dict):
            values = [values]
    return [value.strip() if type(value) is str else text(value) for value in values]
