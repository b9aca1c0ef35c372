"""Generated data with real group structure, for the demo, tests and benchmarks."""

import numpy as np
import pandas as pd

from .lists import offsets_of


def interactions(
    users: int = 1500,
    items: int = 1200,
    groups: int = 3000,
    history: int = 20,
    seed: int = 0,
    *,
    bookings: bool = False,
) -> dict[str, pd.DataFrame]:
    """People live in towns of about 60 and mostly visit their town's places, some far more than
    others. A group forms in a town, and mostly goes where one of its members has been.

    No row copies another, but only with `bookings`, an id for each visit, do the tables show it.
    """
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
    own = pd.DataFrame({"user": owner, "item": visited})
    visits = pd.DataFrame({"group": outing, "item": chosen})
    if bookings:
        own["booking"], visits["booking"] = own.index + 1, visits.index + 1 + len(own)
    members = pd.DataFrame({"group": group, "user": member})
    return {"members": members, "user_items": own, "group_items": visits}


def timed_log(
    users: int = 600, items: int = 600, outings: int = 20_000, days: int = 180, seed: int = 0
) -> dict[str, pd.DataFrame]:
    """Dated visits, about a tenth of them by two to four friends, to places with coordinates.

    Places lie in neighbourhoods of about 20, and each is busy at its own hour, on working days or
    at weekends. An outing starts at a favourite, a place that is in fashion, or one near home. It
    may go on to the place that usually follows, or to another close by. No row copies another.
    """
    rng = np.random.default_rng(seed)
    areas = max(min(users // 8, items // 20), 1)
    centres = rng.normal((40.7, -74.0), 0.05 * np.sqrt(max(areas / 30, 1)), (areas, 2))
    places = centres[np.arange(items) % areas] + rng.normal(0, 0.002, (items, 2))
    busy_hour, at_weekends = rng.uniform(8, 20, items), rng.random(items) < 0.3

    def near(home: np.ndarray, count: int, skew: float) -> np.ndarray:
        """A user or an item in the neighbourhood of each `home`, which is a user or an item."""
        rank = (rng.random(home.shape) ** skew * (count // areas)).astype(np.int64)
        return rank * areas + home % areas

    follower = near(np.arange(items), items, 1)
    homes = np.tile(np.arange(users)[:, None], 4)
    far = rng.integers(items, size=homes.shape)
    favourites = np.where(rng.random(homes.shape) < 0.5, near(homes, items, 1), far)
    weeks = max(days // 7, 1)
    in_fashion = rng.integers(items, size=(weeks, max(items // 200, 1)))

    leader = (rng.random(outings) ** 1.5 * users).astype(np.int64)
    week, reason = rng.integers(weeks, size=outings), rng.random(outings)
    item = np.select(
        [reason < 0.35, reason < 0.5],
        [
            favourites[leader, rng.integers(4, size=outings)],
            in_fashion[week, rng.integers(in_fashion.shape[1], size=outings)],
        ],
        near(leader, items, 2),
    )
    weekday = np.where(at_weekends[item], rng.integers(5, 7, outings), rng.integers(0, 5, outings))
    hour = (7 * week + weekday) * 24 + rng.normal(busy_hour[item], 1)
    stops = [pd.DataFrame({"user": leader, "item": item, "hour": hour, "start": item})]
    for _ in range(2):
        last = stops[-1][rng.random(len(stops[-1])) < 0.4]
        here = last["item"].to_numpy()
        onward = np.where(rng.random(len(last)) < 0.6, follower[here], near(here, items, 1))
        later = last["hour"] + rng.uniform(1, 3, len(last))
        moved = (onward != here) & (onward != last["start"])
        stops.append(last.assign(item=onward, hour=later)[moved])
    log = pd.concat(stops).drop(columns="start").sort_values("hour", ignore_index=True)
    monday = pd.Timestamp("2024-01-01")
    log["time"] = monday + pd.to_timedelta((log.pop("hour") * 3600).round(), unit="s")

    # Each user has two circles of friends, and a group is named by its leader and circle.
    together = rng.random(len(log)) < 0.1
    visits = log[together].reset_index(drop=True)
    visits.insert(0, "group", 2 * visits.pop("user") + rng.integers(2, size=len(visits)))
    groups = np.unique(visits["group"])
    invited = np.repeat(groups, rng.integers(1, 4, len(groups)))
    members = pd.DataFrame(
        {
            "group": np.append(groups, invited),
            "user": np.append(groups // 2, near(invited // 2, users, 1)),
        }
    )
    return {
        "members": members.drop_duplicates().sort_values(["group", "user"], ignore_index=True),
        "user_items": log[~together].reset_index(drop=True),
        "group_items": visits,
        "items": pd.DataFrame(
            {"item": np.arange(items), "latitude": places[:, 0], "longitude": places[:, 1]}
        ),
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
