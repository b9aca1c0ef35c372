"""Recommendations for many groups, a chunk at a time."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from ..data import Index
from ..data.ids import sample
from ..errors import InputError
from ..models import Model, wording
from ..storage import tables
from .answers import FALLBACK, warn_unknown
from .query import Query
from .ranker import top_items
from .requests import Request, resolve
from .strategies import Strategy

_CHUNK_ROWS = 2_000_000


class Batch:
    def __init__(
        self,
        model: Model,
        index: Index,
        requests: Iterator[tuple[str, Request]],
        query: Query,
        *,
        k: int,
    ) -> None:
        self.model, self.index, self.requests, self.query, self.k = model, index, requests, query, k
        self.strategy = Strategy.of(model, index, query)
        self.strategy.require_among(index.user_ids.lookup, "the known users")
        self.closed, unknown_items = query.filters.closed(index)
        warn_unknown("items", unknown_items)
        self.counts = {"groups": 0, "failed": 0, "with_unknown_members": 0}

    def frame(self) -> pd.DataFrame:
        return pa.concat_tables(self._chunks()).to_pandas()

    def written_to(self, path: Path) -> dict[str, int]:
        """Streams the rows to a file, and returns the counts of groups."""
        tables.write(self._chunks(), path)
        return self.counts

    def _chunks(self) -> Iterator[pa.Table]:
        size = max(min(self.model.batch_groups, _CHUNK_ROWS // min(self.k, self.index.items)), 1)
        while chunk := list(itertools.islice(self.requests, size)):
            yield self._rows([name for name, _ in chunk], [request for _, request in chunk])
        if not self.counts["groups"]:
            raise InputError("there are no groups to recommend for")

    def _rows(self, names: list[str], requests: list[Request]) -> pa.Table:
        index, only_new = self.index, self.query.new_items_only
        found = resolve(index, requests, self.query)
        scores, items = top_items(
            self.model,
            index,
            found,
            self.strategy,
            k=self.k,
            closed=self.closed,
            new_items_only=only_new,
        )
        notes = {i: f"unknown members: {sample(ids)}" for i, ids in found.unknown.items()}
        notes |= dict.fromkeys(found.fallback, f"fallback: {FALLBACK}") | found.errors
        rows, numbers = rows_of(names, scores, items, index.item_ids.array, notes)
        if (every_title := index.cached_by_catalog(_titles)) is not None:
            rows = rows.add_column(3, "title", every_title.take(numbers))
        self.counts["groups"] += len(names)
        self.counts["failed"] += len(found.errors)
        self.counts["with_unknown_members"] += len(found.unknown)
        return rows


def _titles(index: Index) -> pa.Array | None:
    cells = wording.titles(index)
    return None if cells is None else pa.array(cells, pa.string())


def rows_of(
    names: list[str], scores: np.ndarray, items: np.ndarray, ids: pa.Array, notes: dict[int, str]
) -> tuple[pa.Table, pa.Array]:
    """One row for each recommendation, and one with no item for a group that gets none. Also
    returns each row's item number."""
    listed = items >= 0
    listed[:, 0] = True
    group, rank = np.nonzero(listed)
    missing = items[listed] < 0
    numbers = pa.array(items[listed], mask=missing)
    remarks = [""] * len(names)
    empty = np.flatnonzero(items[:, 0] < 0).tolist()
    for row, note in (dict.fromkeys(empty, "no item remains") | notes).items():
        remarks[row] = note
    columns = {
        "group": pa.array(names, pa.string()).take(group),
        "rank": pa.array(rank + 1, mask=missing),
        "item": ids.take(numbers),
        "score": pa.array(scores[listed], mask=missing),
        "note": pa.array(remarks, pa.string()).take(group),
    }
    return pa.table(columns), numbers
