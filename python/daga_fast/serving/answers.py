"""The answer for one group, as a DataFrame in the user's own ids."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import torch

from ..data import Index
from ..data.ids import sample
from ..errors import InputError, UnknownIdWarning
from ..models import Model
from .query import Query
from .ranker import titles, top_items
from .requests import Request, Resolved, resolve

FALLBACK = "nobody in this group is known, so these are the items that suit people in general"


@torch.no_grad()
def recommend(
    model: Model, index: Index, request: Request, query: Query, *, k: int, explain: bool
) -> pd.DataFrame:
    found = _resolved(index, request, query)
    closed, unknown_items = query.filters.closed(index)
    warn_unknown("items", found.unknown_items + unknown_items)
    (scores,), (items,) = top_items(model, index, found, k, closed, query.new_items_only)
    return _frame(model, index, found, items[items >= 0], scores[items >= 0], explain)


@torch.no_grad()
def score(
    model: Model, index: Index, request: Request, query: Query, *, items: list[str], explain: bool
) -> pd.DataFrame:
    found = _resolved(index, request, query)
    numbers = np.array([index.item_ids.lookup[item] for item in items], np.int64)
    scores = model.scores(index, found.groups).dense(slice(0, 1))[0].cpu().numpy()[numbers]
    return _frame(model, index, found, numbers, scores, explain)


def warn_unknown(kind: str, unknown: list[str]) -> None:
    if unknown:
        message = f"unknown {kind} were left out: {sample(unknown, 10)}"
        warnings.warn(message, UnknownIdWarning, stacklevel=5)


def _resolved(index: Index, request: Request, query: Query) -> Resolved:
    found = resolve(index, [request], query)
    if found.errors:
        raise InputError(found.errors[0])
    warn_unknown("members", found.unknown.get(0, []))
    return found


def _frame(
    model: Model,
    index: Index,
    found: Resolved,
    items: np.ndarray,
    scores: np.ndarray,
    explain: bool,
) -> pd.DataFrame:
    columns = {"item": index.item_ids.names[items], "score": scores.astype(float)}
    if (names := titles(index, items)) is not None:
        columns["title"] = names
    attrs: dict[str, Any] = {"unknown_members": found.unknown.get(0, [])}
    if found.fallback:
        attrs["fallback"] = FALLBACK
    if explain:
        explanation = model.explain(index, found.groups, items)
        columns["evidence"], attrs["member_weights"] = explanation.evidence, {}
        if explanation.member_weights is not None:
            people = [
                index.user_ids.names[user] if user >= 0 else f"newcomer {-user}"
                for user in found.groups.members.items
            ]
            weights = explanation.member_weights.tolist()
            attrs["member_weights"] = dict(zip(people, weights, strict=True))
    frame = pd.DataFrame(columns, copy=False)
    frame.attrs = attrs
    return frame
