"""The top items for resolved requests, by their strategy and after every filter."""

from functools import reduce

import numpy as np
import torch

from .. import ops
from ..data import Dataset, Groups, Index, Lists
from ..errors import InputError
from ..models import Model, Rater
from ..models.baselines import Popular
from ..models.ratings.people import rated_by_members
from .fairness import best_of, fair_list
from .members import MemberScores
from .requests import Resolved
from .strategies import Strategy


def for_nobody(model: Model, index: Index) -> Model:
    """What serves a request that names nobody known: popularity, or a rating model itself."""
    if isinstance(model, Rater):
        return model
    return Popular(Dataset.blank(items=0), None).to(model.device)


@torch.no_grad()
def top_items(
    model: Model,
    index: Index,
    found: Resolved,
    strategy: Strategy,
    *,
    k: int,
    closed: np.ndarray | None,
    new_items_only: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Scores and items, [requests, k]; item -1 where none remains. A request that the strategy
    cannot serve joins `found.errors`."""
    k, groups = min(k, index.items), found.groups
    exclusions = _exclusions(model, index, groups, new_items_only)

    def top(scorer: Model, some: Groups, barred: list[Lists]) -> tuple[np.ndarray, ...]:
        mask = None if closed is None else model.tensor(closed)
        excluded = reduce(Lists.merged, barred) if barred else None
        return tuple(t.cpu().numpy() for t in scorer.scores(index, some).top(k, mask, excluded))

    if strategy.built_in:
        scores, items = top(model, groups, exclusions)
    else:
        scores, items = np.full((len(groups), k), -np.inf), np.full((len(groups), k), -1)
        for row in set(range(len(groups))).difference(found.fallback, found.errors):
            barred = np.zeros(index.items, bool) if closed is None else closed.copy()
            for excluded in exclusions:
                barred[excluded[row]] = True
            group = groups if len(groups) == 1 else groups.take(np.array([row]))
            try:
                weights = strategy.member_weights(index, group)
            except InputError as error:
                found.errors[row] = str(error)
                continue
            best, chosen = listed(MemberScores(model, index, group), weights, strategy, barred, k)
            scores[row, : len(chosen)], items[row, : len(chosen)] = best, chosen
    if found.fallback:
        first = np.array(found.fallback[:1])
        barred_first = [excluded.take(first) for excluded in exclusions]
        general = top(for_nobody(model, index), groups.take(first), barred_first)
        scores[found.fallback], items[found.fallback] = general
    if found.errors:
        items[list(found.errors)] = -1
    ops.check_errors()
    return scores, items


def listed(
    members: MemberScores, weights: np.ndarray, strategy: Strategy, barred: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """One group's scores and items, from its members' own scores."""
    scores = np.where(barred, -np.inf, strategy.combined(members, weights))
    fair = strategy.name == "fair"
    items = fair_list(members, weights, scores, k) if fair else best_of(scores, k)
    return scores[items], items


def all_scores(model: Model, index: Index, group: Groups, strategy: Strategy) -> np.ndarray:
    """One group's score for every item."""
    if strategy.built_in:
        return model.scores(index, group).dense(slice(0, 1))[0].cpu().numpy()
    weights = strategy.member_weights(index, group)
    return strategy.combined(MemberScores(model, index, group), weights)


def _exclusions(model: Model, index: Index, groups: Groups, new_items_only: bool) -> list[Lists]:
    """Lists of what each group may not get."""
    found = [model.excluded(index, groups)] if isinstance(model, Rater) else []
    if new_items_only:
        had = index.member_histories(groups)
        found += [
            Lists(had.items, had.offsets[groups.members.offsets]),
            index.own_visits(groups).with_values(None),
        ]
        if "group_ratings" in model.learns_from:
            found.append(rated_by_members(index, groups))
    return found
