"""A model with what it knows, which may change while it answers."""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

from fasteners import ReaderWriterLock

from ..data import DataOptions, Dataset, Index, Source, removal
from ..data.updates import GrowingData
from ..models import Model
from .query import Query
from .situation import check_situation, request_time


class Live:
    """Any number of threads may read, add and remove."""

    def __init__(self, model: Model, data: Dataset) -> None:
        self.model = model
        self._access, self._merging = ReaderWriterLock(), Lock()
        self._start_from(data)

    def __reduce__(self) -> tuple:
        return Live, (self.model, self.data)

    def _start_from(self, data: Dataset) -> None:
        self._data: Dataset | None = data  # None while added rows are not merged into it
        self._growing: GrowingData | None = None
        self._index = Index(data.servable())

    @property
    def data(self) -> Dataset:
        with self._access.read_lock(), self._merging:
            if self._data is None and self._growing is not None:
                self._data = self._growing.data
            assert self._data is not None
            return self._data

    @property
    def newest_time(self) -> float | None:
        """Of the visits, in Unix seconds, if their times are dates."""
        newest, protocol = self._index.newest, self._index.protocol
        is_date = protocol.calendar and newest == newest
        return newest * protocol.seconds_per_unit if is_date else None

    @contextmanager
    def reading(self, query: Query) -> Iterator[tuple[Model, Index]]:
        """The model and what it knows for this query, which stay as they are inside the block."""
        check_situation(query, self.model)
        with self._access.read_lock():
            index = self._index
            time = request_time(query.time, index)
            if time is not None and time < index.newest:
                index = index.cached(Index.as_of, time)
            yield self.model, index

    def add(self, source: Source, options: DataOptions) -> None:
        with self._access.write_lock():
            self._growing = self._growing or GrowingData(self.data)
            index = self._index
            before = index.sizes
            index.add(self._growing.add(source, options))
            self._data = None
            if index.sizes != before:
                self.model.adapt(index)

    def remove_users(self, names: list[str]) -> None:
        with self._access.write_lock():
            self._start_from(removal.without_users(self.data, names))
            self.model.adapt(self._index)
