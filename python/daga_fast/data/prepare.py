"""Forms groups from one raw log of (user, item, and a time or a booking id)."""

import datetime
import hashlib
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError
from ..settings import checked
from .bookings import booking_ids
from .conditions import Matcher, Where, conditions
from .contexts import given
from .ids import Ids, id_key, id_list, sample
from .io import Table, TableSource, Texts, key, read_table
from .io.folders import write_folder
from .io.times import DAY, Times, duration, event_times
from .io.values import label, listed, number, spelling
from .options import DataOptions
from .records import context_columns
from .visits import among_friends, in_windows


@dataclass
class Prepared:
    tables: dict[str, pd.DataFrame]  # in our own layout, as `Recommender.fit` takes them
    report: dict[str, Any]

    def write(self, folder: str | Path) -> None:
        """Makes a data folder with all of the tables, or fails and leaves none."""
        write_folder(Path(folder), self.tables)


def prepare(
    log: TableSource,
    *,
    columns: Mapping[str, str] | None = None,
    window: str | float | datetime.timedelta | None = None,
    friends: TableSource | None = None,
    where: Where = (),
    guest_separator: str | None = None,
    ignore_users: Iterable[object] = (),
    time_format: str | None = None,
    contexts: Sequence[str] = (),
    encoding: str | None = None,
) -> Prepared:
    """People who share a booking, or an item within `window` (as "30min"), were one group.

    Args:
        columns: the log's names for user, item, time, booking, latitude and longitude.
        friends: pairs (user, friend). People in one window then form a group only where a chain of
            friendships among them joins them.
        where: conditions that a row must meet, as "status!=cancelled".
        guest_separator: splits a user cell that lists several people.
        ignore_users: placeholders, as "guest", that are nobody.
        contexts: columns to carry over to the visits. A group's is its earliest row's.
    """
    options = DataOptions.of(
        {"columns": columns, "time_format": time_format, "encoding": encoding, "contexts": contexts}
    )
    separator = checked("guest_separator", guest_separator, str | None)
    reading = _Log(read_table(log, ("user", "item"), options.columns, "the log", encoding), options)
    reading.keep_rows(where)
    has_lists = reading.split_guests(separator, id_list(ignore_users))
    rows, users, items = reading.rows()
    table, times = reading.table, reading.times

    if window is not None and times is not None:
        rows["visit"] = in_windows(rows["item"].to_numpy(), times.seconds, _span(window, times))
    elif window is None and "booking" in table:
        bookings = reading.bookings(rows)
        rows["booking"] = bookings.array()
        party = np.where(rows["booking"] == "", -1 - rows["line"], bookings.respelled(id_key).codes)
        rows["visit"] = rows.groupby([party, "item"]).ngroup()
    elif window is None and times is not None and (separator or has_lists):
        rows["visit"] = rows.groupby(["line", "item"]).ngroup()
    else:
        raise InputError(f"{table.name} needs a booking column, or a time column and --window")
    repeats = rows.duplicated(["visit", "user"])
    reading.dropped["repeats"] = int(repeats.sum())
    rows = rows[~repeats].reset_index(drop=True)
    if friends is not None:
        pairs = _friendships(friends, users, options, reading.notes)
        rows["visit"] = among_friends(rows["visit"].to_numpy(), rows["user"].to_numpy(), *pairs)
    if times is not None and times.dates:
        rows["time"] = np.round(rows["time"].to_numpy() * 1e6).astype(np.int64).view("M8[us]")

    carried = {f"context{i}": name for i, name in enumerate(options.contexts or [])}
    tables = _tables(rows, users, items, list(carried))
    if "time" in map(key, carried.values()):
        carried["time"] = "timestamp"
    tables = {name: events.rename(columns=carried) for name, events in tables.items()}
    if places := reading.places(items):
        tables["items"] = pd.DataFrame({"item": items.names, **places})
    sizes = tables["members"].groupby("group").size().value_counts().sort_index()
    report = {
        "rows": reading.total,
        "dropped": {cause: count for cause, count in reading.dropped.items() if count},
        "groups": int(sizes.sum()),
        "group_visits": len(tables["group_items"]),
        "solo_visits": len(tables["user_items"]),
        "group_sizes": {str(size): int(count) for size, count in sizes.items()},
    }
    if unused := table.unused():
        reading.notes.append(f"no use was made of the columns {sample(unused, 12)}")
    if reading.notes:
        report["notes"] = reading.notes
    _make_joinable(tables, items)
    return Prepared({name: t for name, t in tables.items() if len(t)}, report)


class _Log:
    """The log while its rows are sifted, with the count of those that went, by cause."""

    def __init__(self, table: Table, options: DataOptions) -> None:
        for name in options.columns:
            if name != "friend":
                table.require(name)
        for name in options.contexts or []:
            table.as_named().require(name)
        self.table, self.options, self.total = table, options, len(table)
        self.dropped: dict[str, int] = {}
        self.notes = table.notes
        self.times: Times | None = None

    def _keep(self, wanted: np.ndarray, cause: str) -> None:
        self.dropped[cause] = self.dropped.get(cause, 0) + int((~wanted).sum())
        self.table = self.table.filter(wanted)
        if not len(self.table):
            counts = {cause: count for cause, count in self.dropped.items() if count}
            raise InputError(f"no row of {self.table.name} is left: {counts or 'it has none'}")

    def keep_rows(self, where: Where) -> None:
        whole = Matcher(self.table)
        for condition in conditions(where):
            if missing := whole.unmatched(condition):
                self.notes.append(f"no row has the {condition.column} {sample(missing, 9)}")
            matcher = Matcher(self.table, self.options.time_format)
            self._keep(matcher.matches(condition), f"not {condition}")
        self.table = self.table.exploded("item")
        for name in ("user", "item"):
            self._keep(
                self.table.text(name).map(lambda cell: bool(id_key(cell)), bool), f"no {name}"
            )

    def split_guests(self, separator: str | None, nobodies: list[str]) -> bool:
        """Gives each person a row. Says whether any cell was a list."""

        def guests(cell: Any) -> list | None:
            entries = listed(cell)
            if entries is None and isinstance(cell, str) and separator and separator in cell:
                return cell.split(separator)
            return entries

        whole = self.table
        self.table = whole.exploded("user", guests if separator else listed)
        has_lists = self.table is not whole
        users = self.table.ids("user", optional=True)
        if crowded := [name for name in users.values if re.search(r"[;|]", name)]:
            self.notes.append(
                f"each of {sample(crowded)} was taken as one user; see --guest-separator"
            )
        present = {label(id_key(name)) for name in users.values}
        if absent := [name for name in nobodies if label(id_key(name)) not in present]:
            self.notes.append(f"no row has the user {sample(absent, 9)}, who was to be ignored")
        ignored = {"", *(label(id_key(name)) for name in nobodies)}
        real = users.map(lambda name: label(id_key(name)) not in ignored, bool)
        self._keep(real, "placeholder guests")
        return has_lists

    def rows(self) -> tuple[pd.DataFrame, Ids, Ids]:
        """The numbers of each row's user, item and line, with its time and contexts."""
        contexts = self.options.contexts or []
        if times := event_times(self.table, self.options.time_format, contexts):
            real = ~times.placeholders()
            self._keep(real, "placeholder dates")
            self.times = Times(times.seconds[real], times.dates)
        elif self.options.time_format:
            self.notes.append("time_format was given, but the log has no times")
        table = self.table
        columns = {name: table.ids(name) for name in ("user", "item")}
        users, items = (Ids.of_columns([cells]) for cells in columns.values())
        rows = pd.DataFrame(
            {"user": users.codes(columns["user"]), "item": items.codes(columns["item"])}
        )
        rows["line"] = np.arange(len(table)) if table.rows is None else table.rows
        if self.times is not None:
            rows["time"] = self.times.seconds
        for i, cells in enumerate(context_columns(table, contexts).values()):
            rows[f"context{i}"] = cells.respelled(given).array()
        return rows, users, items

    def bookings(self, rows: pd.DataFrame) -> Texts:
        """With "" for a placeholder. Whatever its text, an id is one if it stands on many days for
        many more people than a usual booking has."""
        ids = booking_ids(self.table)
        if self.times is not None and self.times.dates:
            uses = (
                rows.assign(day=rows["time"] // DAY).groupby(ids.codes)[["day", "user"]].nunique()
            )
            crowded = (uses["day"] >= 5) & (uses["user"] >= 5 * uses["user"].quantile(0.5, "lower"))
            shared = {ids.values[code] for code in uses.index[crowded]}
            ids = ids.respelled(lambda name: "" if name in shared else name)
        spelled = self.table.text("booking")
        if placeholders := {*spelled.array()[ids.array() == ""]} - {""}:
            self.notes.append(f"the booking ids {sample(sorted(placeholders), 9)} join nobody")
        return ids

    def places(self, items: Ids) -> dict[str, np.ndarray]:
        """Each item's median coordinates: its fixes differ a little, and a few are far off."""
        if not (degrees := self.table.coordinates()):
            return {}
        medians = pd.DataFrame(degrees).groupby(items.codes(self.table.ids("item"))).median()
        return {name: medians[name].to_numpy() for name in degrees}


def _span(window: object, times: Times) -> float:
    """Seconds, or for plain numbers their own unit."""
    is_duration = isinstance(window, datetime.timedelta | np.timedelta64)
    span = math.nan if is_duration else number(spelling(window))
    if math.isnan(span):
        if math.isnan(span := duration(window)):
            raise InputError(f"the window {window!r} is no duration, such as 30min or 2h")
        if not times.dates and (likely := times.likely_format()) != "unix":
            raise InputError(
                "the times are plain numbers, so give the window as one, in their unit"
                + (f", or give --time-format {likely}" if likely else "")
            )
    elif times.dates and span and isinstance(window, str):
        raise InputError(f"the window {window!r} needs a unit, as in {window}min")
    if span < 0:
        raise InputError(f"the window {window!r} must not be negative")
    return span


def _friendships(
    source: TableSource, users: Ids, options: DataOptions, notes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of which both people are in the log."""
    table = read_table(source, ("user", "friend"), options.columns, "friends", options.encoding)
    table = table.exploded("friend")
    people, friends = (users.codes(table.ids(name, optional=True)) for name in ("user", "friend"))
    if people.max(initial=-1) < 0 or friends.max(initial=-1) < 0:
        raise InputError(f"{table.name} shares no user id with the log")
    if unused := table.unused():
        notes.append(f"{table.name}: no use was made of the columns {sample(unused, 12)}")
    both = (people >= 0) & (friends >= 0)
    return people[both], friends[both]


def _name(members: list[str]) -> str:
    """After the members, so that a later export gives the same people the same group."""
    return "g" + hashlib.sha256(json.dumps(members).encode()).hexdigest()[:16]


def _tables(
    rows: pd.DataFrame, users: Ids, items: Ids, contexts: list[str]
) -> dict[str, pd.DataFrame]:
    details = [name for name in ("item", "time", "booking") if name in rows]
    together = rows.duplicated("visit", keep=False)
    shared = rows[together].sort_values(["visit", "user"])
    in_order = shared.sort_values("time", kind="stable") if "time" in shared else shared
    known = in_order[contexts].mask(in_order[contexts] == "")
    visits = in_order.groupby("visit")[details].first()
    for name in contexts:
        visits[name] = known[name].groupby(in_order["visit"]).first().fillna("")
    starts = np.flatnonzero(~shared.duplicated("visit"))
    rosters = np.split(users.names[shared["user"]], starts[1:]) if len(starts) else []
    visits.insert(0, "group", [_name(roster.tolist()) for roster in rosters])
    members = pd.DataFrame({"group": shared["visit"].map(visits["group"]), "user": shared["user"]})
    tables = {
        "members": members.drop_duplicates(),
        "group_items": visits,
        "user_items": rows[~together][["user", *details, *contexts]],
    }
    for name, table in tables.items():  # numbers are in the order of their ids
        table = table.sort_values(list(table.columns), ignore_index=True)
        spelled = {"user": users, "item": items}
        tables[name] = table.assign(
            **{
                column: ids.names[table[column]]
                for column, ids in spelled.items()
                if column in table
            }
        )
    return tables


def _make_joinable(tables: dict[str, pd.DataFrame], items: Ids) -> None:
    """A small log's solo visits may share no user or item with its groups'. Such tables would look
    like ones that do not join, so they get something in common."""
    own, members, visits = (tables[name] for name in ("user_items", "members", "group_items"))
    if own.empty or visits.empty:
        return
    if set(own["user"].unique()).isdisjoint(members["user"].unique()):
        first = own[["user"]][:1]
        alone = first.assign(group=_name(first["user"].tolist()))
        tables["members"] = pd.concat([members, alone], ignore_index=True)
    if "items" not in tables and set(own["item"].unique()).isdisjoint(visits["item"].unique()):
        tables["items"] = pd.DataFrame({"item": items.names})
