"""Takes stored events into a `Dataset`, each of them once."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..data import DataOptions, Dataset
from ..data.bookings import SavedBookings, hashed
from ..data.dataset import EVENT_TABLES
from ..data.ids import id_key
from ..data.io import Texts
from ..data.records import LAYOUT
from ..data.updates import GrowingData
from ..errors import InputError
from .events import TIME, Entry, Events, Position

_OWNERS = {name: LAYOUT[name][0] for name in EVENT_TABLES}  # the column, "user" or "group"
Visit = tuple[str, str, str]  # table, owner, item


def reading(options: DataOptions) -> DataOptions:
    """For stored rows, whose columns and times are spelled our way."""
    return replace(options, columns={}, time_format=None)


def with_stored(data: Dataset, log: list[Events], options: DataOptions) -> Dataset:
    """As if each had been added in turn, but in a few large steps."""
    growing = GrowingData(data)
    for alike in _batches(without_removed(log, data)):
        _add(growing, alike, reading(options))
    return growing.data


def without_removed(log: list[Events], data: Dataset) -> list[Events]:
    """Without the rows of removed users, and of the groups whose ids went with them."""
    if not data.removed:
        return log
    known = data.groups.lookup
    memberships = [(row["group"], row["user"]) for row in _rows(log, "members")]
    users = (row["user"] for name in LAYOUT if "user" in LAYOUT[name] for row in _rows(log, name))
    out = data.removed.left_out(users=users, memberships=memberships, known_groups=known)
    new_groups = {id_key(group) for group, _ in memberships if group not in out.groups}

    def stays(name: str, row: dict[str, Any]) -> bool:
        if "user" in LAYOUT[name] and row["user"] in out.users:
            return False
        if "group" not in LAYOUT[name] or row["group"] in known:
            return True
        return row["group"] not in out.groups and id_key(row["group"]) in new_groups

    return [
        _filled({name: [row for row in rows if stays(name, row)] for name, rows in events.items()})
        for events in log
    ]


def purged(entries: list[Entry], data: Dataset, taken: Position) -> list[Entry]:
    """`without_removed` for a whole store, of which `data` holds the entries up to `taken`."""
    log = without_removed([entry.events for entry in entries], data)
    positions = [entry.position for entry in entries]
    held = positions.index(taken) + 1 if taken in positions else 0
    _blank_erased_bookings(log[:held], data)
    for events in log[:held]:  # a group that `data` took in and no longer names was erased
        for name, rows in events.items():
            if "group" in LAYOUT[name]:
                events[name] = [row for row in rows if row["group"] in data.groups.lookup]
    return [Entry(at, _filled(events)) for at, events in zip(positions, log, strict=True)]


def _blank_erased_bookings(log: list[Events], data: Dataset) -> None:
    tables = (rows for events in log for name, rows in events.items() if name != "items")
    booked = [rows for rows in tables if rows and "booking" in rows[0]]
    ids, saved = Texts.of(row["booking"] for rows in booked for row in rows), SavedBookings(data)
    hashes = hashed(ids, saved).tolist()
    erased = {name for name, code in zip(ids.tolist(), hashes, strict=True) if code not in saved}
    for rows in booked:
        rows[:] = [{**row, "booking": ""} if row["booking"] in erased else row for row in rows]


def beyond_export(log: list[Events], export: Dataset, previous: Dataset) -> list[Events]:
    """What a new export lacks of the log, all of which the folder's `previous` data holds.

    A visit that the export may repeat with its time or booking is left for `with_stored` to know.
    Any other is counted off against the rows that the export has gained for that owner and item.
    """

    def visit(name: str, row: dict[str, Any]) -> Visit | None:
        if name not in _OWNERS:
            return None
        columns = _table_of(export, name).columns
        if (TIME in row and "time" in columns) or (row.get("booking") and "booking" in columns):
            return None
        return name, id_key(row[_OWNERS[name]]), id_key(row["item"])

    visits = (visit(name, row) for name in _OWNERS for row in _rows(log, name))
    logged = Counter(filter(None, visits))
    before = _counted(previous, logged) - logged
    gained = _counted(export, logged) - before

    def is_exported(name: str, row: dict[str, Any]) -> bool:
        if (key := visit(name, row)) is None or not gained[key]:
            return False
        gained[key] -= 1
        return True

    rest = [
        _filled({n: [row for row in rows if not is_exported(n, row)] for n, rows in events.items()})
        for events in log
    ]
    return [_missing_members(rest, export, previous), *rest]


def _missing_members(log: list[Events], export: Dataset, previous: Dataset) -> Events:
    """The members of the log's groups that only the previous data knows."""
    named = {row["group"] for name in LAYOUT for row in _rows(log, name) if "group" in LAYOUT[name]}
    groups = [
        g for g in sorted(named) if g in previous.groups.lookup and g not in export.groups.lookup
    ]
    rows = [
        {"group": group, "user": user}
        for group in groups
        for user in previous.users.names[previous.members[previous.groups.lookup[group]]]
    ]
    return _filled({"members": rows})


def _table_of(data: Dataset, name: str) -> Any:
    return getattr(data, name.replace("user", "group") if data.protocol.users_as_groups else name)


def _counted(data: Dataset, wanted: Counter[Visit]) -> Counter[Visit]:
    """How often `data` holds each visit, at least for the wanted ones."""
    counts: Counter[Visit] = Counter()
    items = [data.items.lookup.get(item, -1) for _, _, item in wanted]
    for name, owner in _OWNERS.items():
        table = getattr(data, name)
        table = table[table["item"].isin(items)]
        owners, visited = table["owner"].to_numpy(), data.items.names[table["item"].to_numpy()]
        names = (data.users if owner == "user" else data.groups).names[owners]
        counts.update((name, id_key(o), id_key(i)) for o, i in zip(names, visited, strict=True))
        if owner == "group" and data.protocol.users_as_groups:
            alone = data.members.sizes[owners] == 1
            names = data.users.names[data.members.take(owners[alone]).items]
            pairs = zip(names, visited[alone], strict=True)
            own = name.replace("group", "user")
            counts.update((own, id_key(user), id_key(item)) for user, item in pairs)
    return counts


def _batches(log: list[Events]) -> Iterator[list[Events]]:
    """Items and members first. Then the groups' events, of which members' rows may be copies.

    Requests of one form share a batch, unless they have both kinds of visits: there, what is
    added together decides which rows are copies.
    """
    items: dict[str, dict[str, Any]] = {}
    for row in _rows(log, "items"):
        given = {column: value for column, value in row.items() if value not in (None, "")}
        items.setdefault(id_key(row["item"]), {}).update(given)
    for name, rows in (("items", list(items.values())), ("members", list(_rows(log, "members")))):
        if rows:
            yield [{name: rows}]
    alike: dict[frozenset, list[Events]] = {}
    for events in log:
        if visits := {n: rows for n, rows in events.items() if n not in ("items", "members")}:
            form = frozenset((name, TIME in rows[0]) for name, rows in visits.items())
            alike.setdefault(form, []).append(visits)
    for batch in sorted(alike.values(), key=lambda batch: "group_items" not in batch[0]):
        if {"user_items", "group_items"} <= batch[0].keys():
            yield from ([events] for events in batch)
        else:
            yield batch


def _add(growing: GrowingData, batch: list[Events], options: DataOptions) -> None:
    try:
        growing.add({name: list(_rows(batch, name)) for name in batch[0]}, options)
    except InputError:
        if len(batch) == 1:
            raise
        # Requests that were each fine may not be one table, as some checks look at a whole column.
        half = len(batch) // 2
        _add(growing, batch[:half], options)
        _add(growing, batch[half:], options)


def _rows(log: list[Events], name: str) -> Iterator[dict[str, Any]]:
    return (row for events in log for row in events.get(name, ()))


def _filled(events: Events) -> Events:
    return {name: rows for name, rows in events.items() if rows}
