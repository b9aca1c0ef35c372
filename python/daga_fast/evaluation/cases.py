"""A model's test, case by case: metrics for each, and TREC files."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from urllib.parse import quote

import numpy as np
import pandas as pd

from ..data import Dataset, Index, Lists
from ..data.protocol import TEST
from ..data.rows import Rows
from ..errors import InputError
from ..models import Model, Rater
from .metrics import per_case
from .ranking import HeldOut


class Cases:
    """Those of `report`: a group, a visit under the sampled protocol and replay, or a rating."""

    def __init__(
        self, model: Model, data: Dataset, new_items_only: bool, ks: tuple[int, ...]
    ) -> None:
        self._index = Index(data.known_before(TEST))
        self._model, self._data = model.refitted(self._index), data
        self._new_items_only, self._ks = new_items_only, ks

    def metrics(self) -> pd.DataFrame:
        """A row for each case."""
        if isinstance(self._model, Rater):
            return self._errors(self._model)
        held = self._held_out
        about = {
            "query": self._queries,
            "group": self._data.groups.names[held.groups.ids],
            "members": held.groups.members.sizes,
            "relevant": held.targets.sizes,
        }
        return pd.DataFrame(about | per_case(held.ranks(self._model, max(self._ks)), self._ks))

    def _errors(self, model: Rater) -> pd.DataFrame:
        data, index = self._data, self._index
        ratings = data.group_ratings[data.group_ratings["split"] == TEST]
        _require_cases(len(ratings))
        rows, truth = Rows.of_ratings(index, ratings), ratings["rating"].to_numpy(float)
        return pd.DataFrame(
            {
                "group": data.groups.names[rows.group_ids],
                "item": data.items.names[rows.item],
                "rating": truth,
                "error": model.predict(index, rows) - truth,
                "error_without_criteria": model.predict(index, rows.without_criteria()) - truth,
            }
        )

    def qrels(self) -> Iterator[str]:
        """The lines of a TREC qrels file."""
        targets = self._held_out.targets
        for case, item in zip(targets.owners().tolist(), targets.items.tolist(), strict=True):
            yield f"{self._queries[case]} 0 {self._documents[item]} 1\n"

    def run(self, name: str) -> Iterator[str]:
        """The lines of a TREC run file, as deep as the largest k."""
        tag = _token(name)
        for cases, ranked in self._held_out.rankings(self._model, max(self._ks)):
            for row, case in enumerate(cases.tolist()):
                yield from self._ranking(self._queries[case], ranked, row, tag)

    def _ranking(self, query: str, ranked: Lists, row: int, tag: str) -> Iterator[str]:
        """A published list of negatives may hold an item twice, and both count."""
        scores = np.asarray(ranked.values)[ranked.offsets[row] : ranked.offsets[row + 1]]
        listed: Counter[int] = Counter()
        for place, (item, score) in enumerate(zip(ranked[row].tolist(), scores, strict=True)):
            listed[item] += 1
            document = self._documents[item] + (f":{listed[item]}" if listed[item] > 1 else "")
            yield f"{query} Q0 {document} {place + 1} {score:.9g} {tag}\n"

    @cached_property
    def _held_out(self) -> HeldOut:
        held = HeldOut(self._data, TEST, self._index, self._new_items_only)
        _require_cases(len(held))
        return held

    @cached_property
    def _queries(self) -> list[str]:
        """The groups' ids, numbered where those alone would not tell the cases apart."""
        names = [_token(name) for name in self._data.groups.names[self._held_out.groups.ids]]
        if all(names) and len(set(names)) == len(names):
            return names
        return [f"{name}:{case}" for case, name in enumerate(names)]

    @cached_property
    def _documents(self) -> list[str]:
        return [_token(name) for name in self._data.items.names]


def _require_cases(count: int) -> None:
    if not count:
        raise InputError("nothing is held out for the test, so it has no cases")


def _token(name: str) -> str:
    """TREC's fields end at white space. `urllib.parse.unquote` gives the id back."""
    return quote(name, safe="")
