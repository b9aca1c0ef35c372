"""Forms groups from one raw log of (user, item, and a time or a booking id)."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ..errors import InputError
from .conditions import matches
from .io.table import Table, TableSource, key, read_table
from .io.times import read_times


@dataclass
class Prepared:
    tables: dict[str, pd.DataFrame]  # in our own layout, as `Recommender.fit` takes them
    report: dict[str, Any]


def prepare(
    log: TableSource,
    *,
    columns: Mapping[str, str] | None = None,
    window: str | float | None = None,
    friends: TableSource | None = None,
    where: Sequence[str] = (),
    guest_separator: str | None = None,
    ignore_users: Sequence[str] = (),
    time_format: str | None = None,
    contexts: Sequence[str] = (),
) -> Prepared:
    """People who share a booking, or an item within `window` (as "30min"), were one group.

    Args:
        columns: the log's names for user, item, time and booking.
        friends: pairs (user, friend). People in one window then form a group only where a chain of
            friendships among them joins them.
        where: conditions that a row must meet, as "status!=cancelled".
        guest_separator: splits a user cell that lists several people.
        ignore_users: placeholders, as "guest", that are nobody.
        contexts: columns to carry over to the visits. A group's is its earliest row's.
    """
    table = read_table(log, ("user", "item"), columns, "the log")
    for name in columns or ():
        if name != "friend":
            table[name]
    total, dropped = len(table), {}
    for condition in where:
        kept = matches(table, condition)
        dropped[f"not {condition}"] = int((~kept).sum())
        table = table.filter(kept)
    for name in ("user", "item"):
        kept = table.text(name).to_numpy() != ""
        dropped[f"no {name}"] = int((~kept).sum())
        table = table.filter(kept)
    rows = pd.DataFrame({name: table.ids(name).to_numpy() for name in ("user", "item")})
    places = pd.DataFrame(table.coordinates()).assign(item=rows["item"])
    carried = {f"context{i}": name for i, name in enumerate(contexts)}
    rows = rows.assign(**{ours: table.text(name).to_numpy() for ours, name in carried.items()})
    table = replace(table, claimed=contexts)
    dates = False
    if "time" in table and len(table):
        times = read_times(table, "time", time_format)
        rows["time"], dates = times.seconds, times.dates
    if window is None and "booking" in table:
        rows["booking"] = table.text("booking").to_numpy()
        rows["visit"] = np.where(
            rows["booking"] == "", -1 - rows.index, rows.groupby(["booking", "item"]).ngroup()
        )
    elif "time" not in table or (window is None and not guest_separator):
        raise InputError(f"{table.name} needs a booking column, or a time column and --window")
    elif window is None:
        rows["visit"] = rows.index

    if guest_separator:
        rows = rows.assign(user=rows["user"].str.split(guest_separator, regex=False)).explode(
            "user"
        )
        rows = rows.assign(user=rows["user"].str.strip())
    nobody = (
        rows["user"].str.casefold().isin(["", *(name.strip().casefold() for name in ignore_users)])
    )
    dropped["placeholder guests"] = int(nobody.sum())
    rows = rows[~nobody].reset_index(drop=True)
    if rows.empty:
        raise InputError(f"no row of {table.name} is left: {_counts(dropped) or 'it has none'}")
    if window is not None:
        rows["visit"] = _windows(rows, _span(window, dates, rows["time"]))
    repeats = rows.duplicated(["visit", "user"])
    dropped["repeats"] = int(repeats.sum())
    rows = rows[~repeats].reset_index(drop=True)
    if friends is not None:
        rows["visit"] = _among_friends(
            rows, read_table(friends, ("user", "friend"), columns, "friends")
        )
    if dates:
        rows["time"] = pd.to_datetime(rows["time"], unit="s").dt.round("us")

    tables = _tables(rows, list(carried))
    if "time" in map(key, contexts):
        carried["time"] = "timestamp"
    tables = {name: events.rename(columns=carried) for name, events in tables.items()}
    sizes = tables["members"].groupby("group").size().value_counts().sort_index()
    report = {
        "rows": total,
        "dropped": _counts(dropped),
        "groups": int(sizes.sum()),
        "group_visits": len(tables["group_items"]),
        "solo_visits": len(tables["user_items"]),
        "group_sizes": {str(size): int(count) for size, count in sizes.items()},
    }
    # A small log's solo visits may share no user or item with its groups'. Such tables would look
    # like ones that do not join, so give them something in common.
    own, members, visits = (tables[name] for name in ("user_items", "members", "group_items"))
    if len(own) and len(visits):
        if not own["user"].isin(members["user"]).any():
            lone = own[["user"]][:1]
            tables["members"] = pd.concat(
                [members, lone.assign(group=_name(lone["user"].tolist()))]
            )
        if not own["item"].isin(visits["item"]).any():
            tables["items"] = rows[["item"]].drop_duplicates()
    if "latitude" in places:  # a place's fixes differ a little, and a few are far off
        tables["items"] = places[places["item"].isin(rows["item"])].groupby("item").median()
        tables["items"] = tables["items"].reset_index()
    return Prepared({name: t for name, t in tables.items() if len(t)}, report)


def _counts(dropped: dict[str, int]) -> dict[str, int]:
    return {cause: count for cause, count in dropped.items() if count}


def _span(window: str | float, dates: bool, times: pd.Series) -> float:
    """Seconds, or for plain numbers their own unit."""
    span = pd.to_numeric(window, errors="coerce")
    if np.isnan(span):
        try:
            span = pd.Timedelta(window).total_seconds()
        except ValueError as error:
            raise InputError(
                f"the window {window!r} is no duration, such as 30min or 2h"
            ) from error
        if not dates and not times.between(1e8, 1e10).all():  # the range of Unix seconds
            raise InputError(
                "the times are plain numbers, so give the window as one, in their unit"
            )
    elif dates and span and isinstance(window, str):
        raise InputError(f"the window {window!r} needs a unit, as in {window}min")
    if not span >= 0:
        raise InputError(f"the window {window!r} must not be negative")
    return span


def _windows(rows: pd.DataFrame, span: float) -> np.ndarray:
    """A window opens at an item's first visit that is in none, so windows never chain."""
    items, times = rows["item"].factorize()[0], rows["time"].to_numpy()
    order = np.lexsort((times, items))
    visits, visit, item, closes = [], -1, -1, 0.0
    for this_item, time in zip(items[order].tolist(), times[order].tolist(), strict=True):
        if this_item != item or time > closes:
            visit, item, closes = visit + 1, this_item, time + span
        visits.append(visit)
    return np.array(visits)[np.argsort(order)]


def _among_friends(rows: pd.DataFrame, friends: Table) -> np.ndarray:
    pairs = pd.DataFrame({name: friends.ids(name).to_numpy() for name in ("user", "friend")})
    if not pairs["user"].isin(rows["user"]).any():
        raise InputError(f"{friends.name} shares no user id with the log")
    present = rows[["visit", "user"]][rows.duplicated("visit", keep=False)].reset_index()
    others = present.rename(columns={"user": "friend", "index": "other"})
    links = present.merge(pairs, on="user").merge(others, on=["visit", "friend"])
    graph = coo_array((np.ones(len(links)), (links["index"], links["other"])), (len(rows),) * 2)
    return connected_components(graph, directed=False)[1]


def _name(members: list[str]) -> str:
    """After the members, so that a later export gives the same people the same group."""
    return "g" + hashlib.sha256(json.dumps(members).encode()).hexdigest()[:16]


def _tables(rows: pd.DataFrame, contexts: list[str]) -> dict[str, pd.DataFrame]:
    details = [name for name in ("item", "time", "booking") if name in rows]
    together = rows.duplicated("visit", keep=False)
    shared = rows[together].sort_values(["visit", "user"])
    visits = shared.groupby("visit")[details].min()
    if contexts:
        in_order = shared.sort_values("time", kind="stable") if "time" in shared else shared
        given = in_order[contexts].mask(in_order[contexts] == "")
        visits[contexts] = given.groupby(in_order["visit"]).first().fillna("")
    starts = np.flatnonzero(~shared.duplicated("visit"))
    rosters = np.split(shared["user"].to_numpy(object), starts[1:]) if len(starts) else []
    visits.insert(0, "group", [_name(roster.tolist()) for roster in rosters])
    members = pd.DataFrame({"group": shared["visit"].map(visits["group"]), "user": shared["user"]})
    tables = {
        "members": members.drop_duplicates(),
        "group_items": visits,
        "user_items": rows[~together][["user", *details, *contexts]],
    }
    return {name: t.sort_values(list(t.columns), ignore_index=True) for name, t in tables.items()}
