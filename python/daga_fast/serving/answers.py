"""The answer for one group, in the user's own ids: as a DataFrame, or as `--json` prints it."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from ..data import Index
from ..data.ids import sample
from ..errors import InputError, UnknownIdWarning
from ..models import Model, wording
from .members import MemberScores
from .query import Query
from .ranker import all_scores, for_nobody, top_items
from .reasons import explained, explained_by_members
from .requests import Request, Resolved, resolve
from .strategies import Strategy

FALLBACK = "nobody in this group is known, so these are the items that suit people in general"
_UNKNOWN_ITEM = {"reason": "This item is unknown.", "member_scores": {}, "evidence": {}}
_FOR_NOBODY = Strategy("group", {}, built_in=True)


@dataclass
class _Answer:
    columns: dict[str, list]
    about: dict[str, Any]

    @classmethod
    def of(
        cls,
        index: Index,
        found: Resolved,
        request: int,
        items: np.ndarray,
        scores: np.ndarray,
        unknown_items: list[str],
    ) -> Self:
        numbers, ids = items.tolist(), index.item_ids.names
        columns = {"item": [ids[item] for item in numbers], "score": scores.tolist()}
        if titles := wording.titles(index):
            columns["title"] = [titles[item] for item in numbers]
        about: dict[str, Any] = {"unknown_members": found.unknown.get(request, [])}
        if unknown_items:
            about["unknown_items"] = unknown_items
        if request in found.fallback:
            about["fallback"] = FALLBACK
        return cls(columns, about)

    def plain(self) -> dict[str, Any]:
        rows = zip(*self.columns.values(), strict=True)
        return {"items": [dict(zip(self.columns, row, strict=True)) for row in rows], **self.about}

    def frame(self) -> pd.DataFrame:
        warn_unknown("members", self.about["unknown_members"])
        warn_unknown("items", self.about.get("unknown_items", []))
        typed = {"item": object, "score": float}
        arrays = {n: np.array(c, typed[n]) if n in typed else c for n, c in self.columns.items()}
        frame = pd.DataFrame(arrays, copy=False)
        frame.attrs = self.about
        return frame


def recommend(
    model: Model, index: Index, request: Request, query: Query, *, k: int, explain: bool
) -> pd.DataFrame:
    return _Asked(model, index, request, query).top(k, explain).frame()


def recommend_plain(
    model: Model, index: Index, request: Request, query: Query, *, k: int, explain: bool
) -> dict[str, Any]:
    return _Asked(model, index, request, query).top(k, explain).plain()


def recommend_each(
    model: Model, index: Index, requests: list[Request], query: Query, *, k: int
) -> list[dict[str, Any] | InputError]:
    """What `recommend_plain` returns or raises for each request, computed together."""
    if query.weights or any(request.newcomers for request in requests):
        return [_or_error(model, index, request, query, k) for request in requests]
    strategy, found = Strategy.of(model, index, query), resolve(index, requests, query)
    closed, unknown_items = query.filters.closed(index)
    scores, items = top_items(
        model, index, found, strategy, k=k, closed=closed, new_items_only=query.new_items_only
    )
    return [
        InputError(found.errors[i])
        if i in found.errors
        else _Answer.of(index, found, i, items[i, :count], scores[i, :count], unknown_items).plain()
        for i, count in enumerate((items >= 0).sum(1).tolist())
    ]


def _or_error(
    model: Model, index: Index, request: Request, query: Query, k: int
) -> dict[str, Any] | InputError:
    try:
        return recommend_plain(model, index, request, query, k=k, explain=False)
    except InputError as error:
        return error


def score(
    model: Model, index: Index, request: Request, query: Query, *, items: list[str], explain: bool
) -> pd.DataFrame:
    """An unknown item has the score NaN."""
    return _Asked(model, index, request, query).scored(items, explain).frame()


def score_plain(
    model: Model, index: Index, request: Request, query: Query, *, items: list[str], explain: bool
) -> dict[str, Any]:
    """An unknown item has the score None."""
    return _Asked(model, index, request, query).scored(items, explain).plain()


def json_items(frame: pd.DataFrame) -> dict[str, Any]:
    """An answer that is a frame, in its plain form."""
    cells = frame.astype(object).where(frame.notna(), None)
    return {"items": cells.to_dict("records"), **frame.attrs}


def warn_unknown(kind: str, unknown: list[str]) -> None:
    if unknown:
        message = f"unknown {kind} were left out: {sample(unknown, 10)}"
        warnings.warn(message, UnknownIdWarning, stacklevel=5)


class _Asked:
    """One request, resolved and checked."""

    def __init__(self, model: Model, index: Index, request: Request, query: Query) -> None:
        self.model, self.index, self.query = model, index, query
        self.strategy = Strategy.of(model, index, query)
        self.found = resolve(index, [request], query)
        self._raise_errors()
        if self.strategy.weights:
            known = [wording.person(index, user) for user in self.found.groups.members.items]
            self.strategy.require_among({*known, *self.found.unknown.get(0, [])}, "the members")
        if self.found.fallback:
            self.model, self.strategy = for_nobody(model, index), _FOR_NOBODY

    def _raise_errors(self) -> None:
        if self.found.errors:
            raise InputError(self.found.errors[0])

    def top(self, k: int, explain: bool) -> _Answer:
        closed, unknown_items = self.query.filters.closed(self.index)
        (scores,), (items,) = top_items(
            self.model,
            self.index,
            self.found,
            self.strategy,
            k=k,
            closed=closed,
            new_items_only=self.query.new_items_only,
        )
        self._raise_errors()
        listed = items >= 0
        return self._answer(items[listed], scores[listed], unknown_items, explain)

    @torch.no_grad()
    def scored(self, names: list[str], explain: bool) -> _Answer:
        lookup, distinct = self.index.item_ids.lookup, dict.fromkeys(names)
        places = {name: place for place, name in enumerate(n for n in distinct if n in lookup)}
        items = np.array([lookup[name] for name in places], np.int64)
        scores = all_scores(self.model, self.index, self.found.groups, self.strategy)[items]
        answer = self._answer(items, scores, [n for n in distinct if n not in places], explain)
        for column, cells in answer.columns.items():
            missing = _UNKNOWN_ITEM.get(column)
            answer.columns[column] = [cells[places[n]] if n in places else missing for n in names]
        answer.columns["item"] = names
        return answer

    def _answer(
        self, items: np.ndarray, scores: np.ndarray, unknown_items: list[str], explain: bool
    ) -> _Answer:
        unknown_items = self.found.unknown_items + unknown_items
        answer = _Answer.of(self.index, self.found, 0, items, scores, unknown_items)
        if explain:
            self._explain(items, answer)
        return answer

    @torch.no_grad()
    def _explain(self, items: np.ndarray, answer: _Answer) -> None:
        model, index, group, strategy = self.model, self.index, self.found.groups, self.strategy
        people = [wording.person(index, user) for user in group.members.items.tolist()]
        own = np.zeros((0, len(items)))
        if people:
            own = MemberScores(model, index, group).of_items(items)
        if not people or (strategy.name == "group" and not model.own_strategy):
            explanation = explained(model, index, group, items)
        else:
            deciding = strategy.deciding(own, strategy.member_weights(index, group))
            explanation = explained_by_members(model, index, group, items, deciding)
        answer.columns["reason"] = explanation.reasons or []
        answer.columns["member_scores"] = [
            dict(zip(people, scores, strict=True)) for scores in own.T.tolist()
        ]
        answer.columns["evidence"] = explanation.evidence
        answer.about["member_weights"] = {}
        if explanation.member_weights is not None:
            weights = explanation.member_weights.tolist()
            answer.about["member_weights"] = dict(zip(people, weights, strict=True))
