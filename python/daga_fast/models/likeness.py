"""What items are like, from the columns of the items table.

Nothing here is trained, so it follows a catalogue that gains items, tags or columns.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import scipy.sparse as sparse

from ..data import Index, Lists
from ..data.io.values import parts

_MOST_TRAITS = 768  # the most frequent are kept
_WORDY = 5  # spaces in a value, on average, from which a column is free text
_FREE_TEXT = ("title", "name")
_BANDS = (3, 10)  # a number falls into one of so many, coarsely and finely
_CELLS = (4, 16, 48)  # a place falls into one of so many bands of latitude and of longitude
_PENALTY = 0.002  # of the ridge, for each known item


class Traits:
    """Each item's categories, tags, words, bands of numbers and areas."""

    def __init__(self, columns: Mapping[str, Sequence[str]], items: int) -> None:
        found = pd.concat([pd.Series([], dtype=object), *_labels(columns)]).dropna()
        pairs = pd.DataFrame({"item": found.index, "label": found.to_numpy()}).drop_duplicates()
        counts = pairs["label"].value_counts().sort_index()
        counts = counts[(counts > 1) & (counts < items)].nlargest(_MOST_TRAITS)
        trait = counts.index.get_indexer(pairs["label"])
        cells = pairs["item"].to_numpy(np.int64)[trait >= 0], trait[trait >= 0]
        self.labels: list[str] = [label.partition("\0")[0] for label in counts.index]
        self.matrix = sparse.csr_array(
            (np.ones(len(cells[0]), np.float32), cells), (items, len(counts))
        )
        self.described = np.diff(self.matrix.indptr) > 0


class Likeness:
    """Predicts any quantity of an item from its traits, by a ridge over the `known` items."""

    def __init__(self, traits: Traits, known: np.ndarray) -> None:
        self.traits, self.known = traits, known
        self.new = np.flatnonzero(~known & traits.described)  # the items that only traits speak for
        self._useful = bool(traits.described[known].any())

    def __bool__(self) -> bool:
        return self._useful

    @cached_property
    def _design(self) -> sparse.csr_array:
        """With an intercept, which the penalty hardly touches."""
        ones = np.full((len(self.known), 1), 10, np.float32)
        return sparse.hstack([self.traits.matrix, sparse.csr_array(ones)], "csr")

    @cached_property
    def _known_by_trait(self) -> sparse.csr_array:
        return self._design.multiply(self.known[:, None]).T.tocsr().astype(np.float32)

    @cached_property
    def _inverse(self) -> np.ndarray:
        gram = (self._known_by_trait @ self._design).toarray().astype(float)
        penalty = 1 + _PENALTY * self.known.sum()
        return np.linalg.inv(gram + penalty * np.eye(len(gram))).astype(np.float32)

    def weights(self, values: np.ndarray | sparse.csr_array) -> np.ndarray:
        """[rows, traits + 1], from `values` [rows, items], of which the known items' count."""
        sums = self._known_by_trait @ values.T
        return (sums.toarray() if sparse.issparse(sums) else sums).T @ self._inverse

    def predicted(self, weights: np.ndarray, items: np.ndarray | None = None) -> np.ndarray:
        """[rows, items]; by default for every item."""
        return ((self._design if items is None else self._design[items]) @ weights.T).T

    def new_item_scores(self, histories: Lists) -> Lists:
        """For each list, the `new` items with values from 0 to 1: how like the list each one is.
        A list may be a whole group's items, with the number of members as values."""
        scores = self.predicted(self.weights(histories.matrix(len(self.known))), self.new)
        lowest = scores.min(1, keepdims=True, initial=0)
        scores = (scores - lowest) / (scores.max(1, keepdims=True, initial=0) - lowest + 1e-12)
        offsets = np.arange(len(histories) + 1) * len(self.new)
        return Lists(np.tile(self.new, len(histories)), offsets, scores.ravel())

    def shared_trait(
        self, weights: np.ndarray, item: int, had: np.ndarray
    ) -> tuple[str, int] | None:
        """The trait that speaks most for the item under one row of `weights`, of those that it
        shares with an item in `had`, and the place there of the item that is most like it."""
        matrix = self.traits.matrix
        own, theirs = matrix[[item]].indices, matrix[had]
        shared = theirs[:, own].toarray() * weights[own].clip(min=0) * (had != item)[:, None]
        if not shared.any():
            return None
        place = int(shared.sum(1).argmax())
        return self.traits.labels[own[shared[place].argmax()]], place


class Likenesses:
    """Keeps the last `Likeness`, which outlives the index's cache while only events change."""

    def __init__(self) -> None:
        self._kept: tuple[dict[str, list[str]], Likeness] | None = None

    def of(self, index: Index, known: np.ndarray) -> Likeness:
        columns, likeness = self._kept or (None, None)
        if likeness is None or columns != index.item_columns or len(likeness.known) != index.items:
            columns = {name: list(cells) for name, cells in index.item_columns.items()}
            likeness = Likeness(Traits(columns, index.items), known)
        elif not np.array_equal(likeness.known, known):
            likeness = Likeness(likeness.traits, known)
        self._kept = columns or {}, likeness
        return likeness


def _labels(columns: Mapping[str, Sequence[str]]) -> Iterator[pd.Series]:
    """Series of labels by item. What follows a NUL in a label is not shown."""
    cells = {name: pd.Series(values, dtype=object) for name, values in sorted(columns.items())}
    cells = {name: column[column != ""] for name, column in cells.items() if (column != "").any()}
    if {"latitude", "longitude"} <= set(cells):
        north, east = (pd.to_numeric(cells.pop(name)) for name in ("latitude", "longitude"))
        for count in _CELLS:
            yield f"its area\0{count} " + _band(north, count) + " " + _band(east, count)
    for name, column in cells.items():
        numbers = pd.to_numeric(column, errors="coerce").dropna()
        if name not in _FREE_TEXT and len(numbers) > 0.9 * len(column):
            for count in _BANDS:
                yield f"a similar {name}\0{count} " + _band(numbers, count)
            # A code, such as a district's, says more than its size does.
            yield f"the {name} " + column
            continue
        tags = column.map(parts).explode().dropna()
        if name in _FREE_TEXT or tags.str.count(" ").mean() > _WORDY:
            words = column.str.casefold().str.findall(r"\w{3,}").explode().dropna()
            yield 'the word "' + words + '"'
        else:
            alike = tags.groupby(tags.str.casefold().to_numpy()).transform("first")
            yield f'the {name} "' + alike + '"'


def _band(numbers: pd.Series, count: int) -> pd.Series:
    return (
        ((numbers.rank(method="min") - 1) * count // max(len(numbers), 1))
        .astype(str)
        .astype(object)
    )
