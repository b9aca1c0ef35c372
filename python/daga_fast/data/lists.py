"""Lists of ids, packed end to end."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np
import torch
from scipy.sparse import csr_array


def offsets_of(sizes: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


@dataclass(frozen=True, eq=False)
class Lists:
    items: np.ndarray  # int64
    offsets: np.ndarray  # int64
    values: np.ndarray | None = None  # one for each item
    _tensors: dict = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of_matrix(cls, matrix: csr_array) -> Self:
        matrix.sum_duplicates()
        return cls(matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64), matrix.data)

    @classmethod
    def of_pairs(cls, owners: np.ndarray, items: np.ndarray, shape: tuple[int, int]) -> Self:
        """Each owner's distinct items, sorted, with their counts as values."""
        return cls.of_matrix(csr_array((np.ones(len(items), np.float32), (owners, items)), shape))

    @classmethod
    def of(cls, lists: list) -> Self:
        items = np.fromiter(chain.from_iterable(lists), np.int64)
        return cls(items, offsets_of(np.fromiter(map(len, lists), np.int64)))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, i: int) -> np.ndarray:
        return self.items[self.offsets[i] : self.offsets[i + 1]]

    @cached_property
    def sizes(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    def owners(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), self.sizes)

    def places(self) -> np.ndarray:
        """Each entry's position in its own list."""
        return np.arange(len(self.items)) - np.repeat(self.offsets[:-1], self.sizes)

    def with_values(self, values: np.ndarray | None) -> Self:
        return type(self)(self.items, self.offsets, values)

    def take(self, rows: np.ndarray) -> Self:
        """The lists `rows`; -1 gives an empty one."""
        starts = self.offsets[rows]
        sizes = np.where(rows < 0, 0, self.offsets[rows + 1] - starts)
        offsets = offsets_of(sizes)
        return self._entries(
            np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], sizes), offsets
        )

    def keep(self, wanted: np.ndarray) -> Self:
        """The entries where `wanted` is true."""
        return self._entries(wanted, offsets_of(wanted)[self.offsets])

    def thinned(self, limit: int) -> Self:
        """At most `limit` evenly spaced entries of each list."""
        if not len(self) or self.sizes.max() <= limit:
            return self
        return self.keep(self.places() * limit % np.repeat(self.sizes, self.sizes) < limit)

    def _entries(self, which: np.ndarray, offsets: np.ndarray) -> Self:
        values = None if self.values is None else self.values[which]
        return type(self)(self.items[which], offsets, values)

    @classmethod
    def joined(cls, parts: list["Lists"]) -> "Lists":
        """The lists of each part in turn; with values if every part has them."""
        if len(parts) == 1:
            return parts[0]
        offsets = offsets_of(np.concatenate([part.sizes for part in parts]))
        values = [part.values for part in parts if part.values is not None]
        items = np.concatenate([part.items for part in parts])
        return cls(items, offsets, np.concatenate(values) if len(values) == len(parts) else None)

    def merged(self, other: "Lists") -> "Lists":
        """Each list followed by the other's list of the same number."""
        rows = np.arange(2 * len(self)).reshape(2, -1).T.ravel()
        both = self.joined([self, other]).take(rows)
        return Lists(both.items, both.offsets[::2].copy(), both.values)

    def matrix(self, width: int) -> csr_array:
        values = np.ones(len(self.items), np.float32) if self.values is None else self.values
        return csr_array((values, self.items, self.offsets), (len(self), width))

    def find(self, owners: np.ndarray, items: np.ndarray, sorted_lists: bool = True) -> np.ndarray:
        """The entry that holds each item in its owner's list, or -1."""
        if not len(self.items) or not len(items):
            return np.full(len(items), -1)
        keys, wanted = self.owners() << 32 | self.items, owners.astype(np.int64) << 32 | items
        if sorted_lists:
            entry = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        else:
            maybe = np.append(np.flatnonzero(np.isin(self.items, items)), 0)
            maybe = maybe[np.argsort(keys[maybe], kind="stable")]
            entry = maybe[np.searchsorted(keys[maybe], wanted).clip(max=len(maybe) - 1)]
        return np.where(keys[entry] == wanted, entry, -1)

    def on(self, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
        """Items and offsets as tensors, moved once."""
        if device not in self._tensors:
            arrays = self.items, self.offsets
            with torch.inference_mode(False):
                self._tensors[device] = tuple(torch.from_numpy(a).to(device) for a in arrays)
        return self._tensors[device]
