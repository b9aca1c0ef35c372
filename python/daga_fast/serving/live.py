"""A model with what it knows, which may change while it answers."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

from ..data import DataOptions, Dataset, Index, Source, removal, updates
from ..models import Model
from .query import Query


class Live:
    """Any number of threads may read, add and remove."""

    def __init__(self, model: Model, data: Dataset) -> None:
        self.model, self.data, self._index = model, data, Index(data.servable())
        self._writing = Lock()

    @contextmanager
    def reading(self, query: Query) -> Iterator[tuple[Model, Index]]:
        """The model and what it knows for this query, which stay as they are inside the block."""
        with self._writing:
            model, index = self.model, self._index
        yield model, index

    def add(self, source: Source, options: DataOptions) -> None:
        with self._writing:
            self._become(updates.with_events(self.data, source, options))

    def remove_users(self, names: list[str]) -> None:
        with self._writing:
            self._become(removal.without_users(self.data, names))

    def _become(self, data: Dataset) -> None:
        index, model = Index(data.servable()), copy.deepcopy(self.model)
        model.adapt(index)
        self.model, self.data, self._index = model, data, index
