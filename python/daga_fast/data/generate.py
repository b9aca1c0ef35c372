"""Generated data with real group structure, for the demo, tests and benchmarks."""

import numpy as np
import pandas as pd

from .lists import offsets_of


def interactions(
    users: int = 1500, items: int = 1200, groups: int = 3000, history: int = 20, seed: int = 0
) -> dict[str, pd.DataFrame]:
    """People live in towns of about 60 and mostly visit their town's places, some far more than
    others. A group forms in a town, and mostly goes where one of its members has been."""
    rng = np.random.default_rng(seed)
    towns = max(min(users, items) // 60, 1)

    def local(town: np.ndarray, count: int, skew: float) -> np.ndarray:
        return (rng.random(len(town)) ** skew * (count // towns)).astype(np.int64) * towns + town

    lengths = np.minimum(1 + rng.lognormal(np.log(history) - 0.4, 0.9, users), items).astype(int)
    owner = np.repeat(np.arange(users), lengths)
    away = rng.random(len(owner)) < 0.3
    visited = np.where(away, rng.integers(items, size=len(owner)), local(owner % towns, items, 1.5))

    sizes = np.minimum(1 + rng.geometric(0.53, groups), 34)
    group = np.repeat(np.arange(groups), sizes)
    member = local(group % towns, users, 2)
    outing = np.repeat(np.arange(groups), rng.geometric(0.6, groups))
    leader = member[offsets_of(sizes)[outing] + rng.integers(sizes[outing])]
    favourite = (rng.random(len(outing)) ** 3 * lengths[leader]).astype(int)
    chosen = visited[offsets_of(lengths)[leader] + favourite]
    chosen = np.where(rng.random(len(outing)) < 0.2, local(outing % towns, items, 1.5), chosen)
    return {
        "members": pd.DataFrame({"group": group, "user": member}),
        "user_items": pd.DataFrame({"user": owner, "item": visited}),
        "group_items": pd.DataFrame({"group": outing, "item": chosen}),
    }


def ratings(
    rows: int = 2000, groups: int = 150, items: int = 60, seed: int = 0
) -> dict[str, pd.DataFrame]:
    """Ratings from 1 to 5 with the criteria `food`, `price` and `noise`, and the context
    `occasion`. Each person weighs the criteria in their own way; a group averages its members."""
    rng = np.random.default_rng(seed)
    members = rng.integers(2 * groups, size=(groups, 3))
    weights, leniency = rng.dirichlet(np.ones(3), 2 * groups), rng.normal(0, 0.6, 2 * groups)
    quality, suits = rng.normal(3, 0.7, (items, 3)), rng.normal(0, 0.4, (items, 2))

    def rated(column: str, people: np.ndarray) -> pd.DataFrame:
        owner, item, occasion = (rng.integers(n, size=rows) for n in (len(people), items, 2))
        criteria = (
            quality[item] + leniency[people].mean(1)[owner, None] + rng.normal(0, 0.7, (rows, 3))
        )
        criteria = criteria.round().clip(1, 5)
        rating = (criteria * weights[people].mean(1)[owner]).sum(1) + suits[item, occasion]
        table = {column: owner, "item": item, "rating": rng.normal(rating, 0.3).round().clip(1, 5)}
        table |= dict(zip(("food", "price", "noise"), criteria.T, strict=True))
        return pd.DataFrame({**table, "occasion": np.array(["lunch", "dinner"])[occasion]})

    return {
        "members": pd.DataFrame(
            {"group": np.repeat(np.arange(groups), 3), "user": members.ravel()}
        ),
        "group_ratings": rated("group", members),
        "user_ratings": rated("user", np.arange(2 * groups)[:, None]),
    }
