"""Judges a model of individuals on made-up groups, by each member's own hidden items."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..data import Dataset, Groups, Index, Lists
from ..data.dataset import EVENT_TABLES
from ..data.protocol import TEST
from ..models import Model
from ..models.personal.profiles import Profiles, rating_range
from ..serving.members import MemberScores
from ..serving.ranker import listed
from ..serving.strategies import Strategy
from .metrics import Ranks, per_case

SIZE, DEPTH = 4, 10
_GROUPS = 150  # of each kind; fewer where members times items would pass:
_SCORES = 10_000_000
_ALIKE = 20  # the nearest people, among whom a like-minded group is drawn
_STRATEGIES = ("average", "fair")


def judge_lists(lists: np.ndarray, members: np.ndarray, hidden: Lists) -> dict[str, float]:
    """Of `lists` [groups, k] (-1 for no item) given to `members` [groups, size], each of whom has
    some `hidden` items."""
    k, wanted = lists.shape[1], hidden.take(members.ravel())
    case = wanted.owners()
    hits = lists[case // members.shape[1]] == wanted.items[:, None]
    above = np.where(hits.any(1), hits.argmax(1), k)
    ranks = Ranks(case, above, np.ones(len(case), np.int64), members.size)
    ndcg = per_case(ranks, (k,))[f"ndcg@{k}"].reshape(members.shape)
    return {
        "mean": float(ndcg.mean()),
        "least_served": float(ndcg.min(1).mean()),
        "share_with_nothing": float((ndcg == 0).mean()),
        "distinct_lists": len(np.unique(np.sort(lists, 1), axis=0)),
    }


@torch.no_grad()
def report(model: Model, data: Dataset, index: Index) -> dict[str, Any]:
    """For random and for like-minded groups, each strategy beside the most liked items. A member's
    hidden items are their likes in the test that `index` does not know them to have had, and a
    list has no item that a member has had. Empty if too few people have hidden items."""
    scale = rating_range(index)
    known = Profiles.of_everyone(index, scale)
    tables = {name: getattr(data.up_to(TEST), name) for name in EVENT_TABLES}
    test = replace(data, **{name: table[table["split"] == TEST] for name, table in tables.items()})
    likes = Profiles.of_everyone(Index(test), scale).likes()
    hidden = likes.keep(known.had.find(likes.owners(), likes.items) < 0)
    people = np.flatnonzero((hidden.sizes > 0) & (known.had.sizes > 0))
    if len(people) < 2 * SIZE:
        return {}
    rng = np.random.default_rng(0)
    count = min(_GROUPS, len(people), max(_SCORES // (SIZE * index.items), 10))
    kinds = {
        "random": np.stack([rng.choice(people, SIZE, replace=False) for _ in range(count)]),
        "like_minded": _like_minded(known.likes(), people, count, index.items, rng),
    }
    results: dict[str, Any] = {"groups": count, "size": SIZE, "metric": f"ndcg@{DEPTH}"}
    for kind, members in kinds.items():
        lists = _lists(model, index, known, np.sort(members, 1))
        results[kind] = {name: judge_lists(found, members, hidden) for name, found in lists.items()}
    return results


def _like_minded(
    likes: Lists, people: np.ndarray, count: int, items: int, rng: np.random.Generator
) -> np.ndarray:
    """Each group is a random person and some of those whose likes are nearest, by cosine."""
    theirs = likes.take(people)
    matrix, groups = theirs.matrix(items), []
    for first in rng.choice(len(people), count, replace=False):
        nearness = matrix @ matrix[[first]].toarray()[0] / np.sqrt(theirs.sizes + 1)
        nearness[first] = -1
        nearest = np.argsort(-nearness, kind="stable")[: min(_ALIKE, max(len(people) // 4, SIZE))]
        groups.append([first, *rng.choice(nearest, SIZE - 1, replace=False)])
    return people[np.array(groups)]


def _lists(
    model: Model, index: Index, known: Profiles, members: np.ndarray
) -> Mapping[str, np.ndarray]:
    lists = {name: np.full((len(members), DEPTH), -1) for name in (*_STRATEGIES, "popular")}
    by_popularity = np.argsort(-np.bincount(known.likes().items, minlength=index.items))
    for row, users in enumerate(members):
        had = np.zeros(index.items, bool)
        had[known.had.take(users).items] = True
        group = Groups(Lists.of([users]), np.array([-1]))
        scores, found = MemberScores(model, index, group), {}
        for name in _STRATEGIES:
            strategy = Strategy(name, {}, built_in=False)
            _, found[name] = listed(scores, np.ones(SIZE), strategy, had, DEPTH)
        found["popular"] = by_popularity[~had[by_popularity]][:DEPTH]
        for name, items in found.items():
            lists[name][row, : len(items)] = items
    return lists
