"""Takes new rows into a data set after training, at a cost that follows their number."""

import logging
import operator
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
import pyarrow as pa

from ..errors import InputError
from .additions import Additions, Columns, Pending, columns_of, rows_of, stacked
from .admission import admitted
from .assemble import MAX_IDS, event_fields
from .bookings import SavedBookings
from .contexts import context_values
from .dataset import EVENT_TABLES, Dataset
from .groups_of_one import ALONE
from .ids import Ids, id_key, sample
from .io import Texts
from .lists import Lists
from .load import Source, read_tables
from .options import DataOptions
from .protocol import ADDED, TRAIN
from .records import Records
from .repeats import KeyedRows, digest, is_keyed, repeats_within
from .splits.keys import loose_bookings, same_time
from .splits.visits import copies_among


def with_events(data: Dataset, source: Source, options: DataOptions) -> Dataset:
    """Known ids keep their numbers."""
    log = GrowingData(data)
    log.add(source, options)
    return log.data


class GrowingData:
    """A data set that takes in rows. The one that it starts from stays as it is.

    A row that is already there, by its time or its booking, is not added again. Nor is a whole
    table of rows with neither, unless it comes as a list of rows, which are events and no export.
    """

    def __init__(self, data: Dataset) -> None:
        self._start = data
        self._ids = {"user": data.users.copy(), "item": data.items.copy()}
        self._ids["group"] = data.groups.copy()
        self._contexts, self._dates = dict(data.contexts), data.dates
        self._item_columns = {name: list(cells) for name, cells in data.item_columns.items()}
        self._exports = list(data.exports)
        self._timed = {name for name in EVENT_TABLES if "time" in getattr(data, name)}
        self._joiners: dict[int, set[int]] = {}  # the members that each group has gained
        self._bookings = SavedBookings(data)
        self._rows = {
            name: KeyedRows(partial(columns_of, getattr(data, name))) for name in EVENT_TABLES
        }
        self._attended = KeyedRows(lambda: _attendance(columns_of(data.group_items), data.members))
        self._pending = Pending(data)

    @property
    def data(self) -> Dataset:
        """With all that was added, which costs a pass over it. Later rows do not change it."""
        return replace(
            self._pending.merged(),
            users=self._ids["user"].copy(),
            items=self._ids["item"].copy(),
            groups=self._ids["group"].copy(),
            contexts=dict(self._contexts),
            item_columns={name: list(cells) for name, cells in self._item_columns.items()},
            exports=list(self._exports),
        )

    def add(self, source: Source, options: DataOptions) -> Additions:
        """All of the source or, with an error, none. Returns the rows that were new."""
        options = options.with_defaults(
            contexts=list(self._contexts), criteria=self._start.criteria
        )
        tables = admitted(read_tables(source, options, self._bookings), self._start)
        for note in (note for records in tables.values() for note in records.notes):
            warnings.warn(note, stacklevel=4)
        tables = {name: records for name, records in tables.items() if len(records)}
        self._check(tables)

        additions, items = Additions(), len(self._ids["item"])
        for kind, ids in self._ids.items():
            named = [records.ids[kind] for records in tables.values() if kind in records.ids]
            if any(name not in ids.lookup for column in named for name in column.values):
                ids.extend(Texts.of(Ids.of_columns(named).names))
        if "members" in tables:
            groups, users = (self._codes(tables["members"], kind) for kind in ("group", "user"))
            self._join(groups.tolist(), users.tolist(), additions)
        additions.moved_items = self._describe(tables.get("items"))
        additions.changes_catalog = "items" in tables or len(self._ids["item"]) > items
        logs = {name: tables[name] for name in EVENT_TABLES if name in tables}
        events = self._numbered(logs)
        copies = self._copies(events, logs)
        for name, rows in events.items():
            is_list = isinstance(source, Mapping) and isinstance(source.get(name), list | tuple)
            known = copies if name == "user_items" else False
            if name.startswith("user") and self._start.protocol.users_as_groups:
                name, rows = name.replace("user", "group"), self._as_groups(rows, additions)
            known = known | self._known(name, rows, is_export=not is_list)
            self._keep(name, rows_of(rows, ~known) if known.any() else rows, additions)
        additions.fields = {
            "users": self._ids["user"],
            "items": self._ids["item"],
            "groups": self._ids["group"],
            "contexts": self._contexts,
            "item_columns": self._item_columns,
            "dates": self._dates,
        }
        self._pending.append(additions)
        return additions

    def _check(self, tables: dict[str, Records]) -> None:
        start = self._start
        if "eligible" in tables:
            raise InputError("eligible cannot be added to a trained model; train again")
        dates = {self._dates} if self._timed else set()
        for name, records in ((name, tables[name]) for name in EVENT_TABLES if name in tables):
            kind = name.partition("_")[2]
            if not any(len(getattr(start, table)) for table in EVENT_TABLES if kind in table):
                learned = "ratings" if kind == "items" else "visits"
                raise InputError(f"{name} cannot be added to a model of {learned}; train again")
            home = name.replace("user", "group") if start.protocol.users_as_groups else name
            if records.time is not None:
                dates.add(records.dates)
            elif kind == "items" and "time" in getattr(start, home) and len(getattr(start, home)):
                raise InputError(
                    f"the model's {name} have times, so the new ones need a time column"
                )
        if len(dates) > 1:
            raise InputError(
                "one of the model and the new events has dates, the other plain numbers"
            )
        for kind, ids in self._ids.items():
            named = {name for t in tables.values() if kind in t.ids for name in t.ids[kind].values}
            if len(ids) + sum(name not in ids.lookup for name in named) > MAX_IDS:
                raise InputError(
                    f"there would be more than {MAX_IDS:,} {kind}s, which is the limit"
                )
        if "group_items" in tables:
            listed = set(
                map(id_key, tables["members"].ids["group"].values if "members" in tables else ())
            )
            known = self._ids["group"].lookup
            memberless = [
                name
                for name in tables["group_items"].ids["group"].values
                if id_key(name) not in listed and not self._members(known.get(name, -1))
            ]
            if memberless:
                raise InputError(f"no members are known for the groups {sample(memberless)}")

    def _codes(self, records: Records, kind: str) -> np.ndarray:
        return self._ids[kind].codes(records.ids[kind])

    def _members(self, group: int) -> set[int]:
        first = self._start.members
        own = first[group].tolist() if 0 <= group < len(first) else []
        return {*own, *self._joiners.get(group, ())}

    def _rosters(self, groups: np.ndarray) -> Lists:
        return Lists.of([sorted(self._members(group)) for group in groups.tolist()])

    def _join(self, groups: list[int], users: list[int], additions: Additions) -> None:
        members = {group: self._members(group) for group in set(groups)}
        for group, user in zip(groups, users, strict=True):
            if user not in members[group]:
                members[group].add(user)
                self._joiners.setdefault(group, set()).add(user)
                additions.memberships.append((group, user))

    def _describe(self, table: Records | None) -> list[int]:
        """Takes in the items' details; an empty cell changes none. Returns the items that moved."""
        count, moved = len(self._ids["item"]), set()
        for name in table.details if table else ():
            self._item_columns.setdefault(name, [])
        for cells in self._item_columns.values():
            cells += [""] * (count - len(cells))
        if table is None:
            return []
        items = self._codes(table, "item").tolist()
        for name, details in table.details.items():
            cells = self._item_columns[name]
            for item, cell in zip(items, details.tolist(), strict=True):
                if cell and cell != cells[item]:
                    cells[item] = cell
                    moved |= {item} if name in ("latitude", "longitude") else set()
        return sorted(moved)

    def _numbered(self, logs: dict[str, Records]) -> dict[str, Columns]:
        for name, values in self._contexts.items():
            cells = [
                records.contexts[name] for records in logs.values() if name in records.contexts
            ]
            self._contexts[name] = context_values(cells, before=values) if cells else values
        events, protocol = {}, self._start.protocol
        for name, records in logs.items():
            events[name] = {
                "owner": self._codes(records, name.partition("_")[0]),
                "item": self._codes(records, "item"),
                "split": np.full(len(records), TRAIN if protocol.published else ADDED, np.int8),
                **event_fields(records, self._start.criteria, self._contexts),
            }
            if records.time is not None:
                self._timed.add(name)
                self._dates = records.dates
        return events

    def _as_groups(self, rows: Columns, additions: Additions) -> Columns:
        users, owners = np.unique(rows["owner"], return_inverse=True)
        groups = [self._group_of_one(user, additions) for user in users.tolist()]
        return {**rows, "owner": np.array(groups, np.int32)[owners]}

    def _group_of_one(self, user: int, additions: Additions) -> int:
        """It has the user's id, unless another group has."""
        name, groups = self._ids["user"].names[user], self._ids["group"]
        if ALONE + name in groups.lookup or self._members(groups.lookup.get(name, -1)) - {user}:
            name = ALONE + name
        self._join([group := groups.add(name)], [user], additions)
        return group

    def _copies(self, events: dict[str, Columns], logs: dict[str, Records]) -> np.ndarray | bool:
        """Which added rows of `user_items` repeat a group visit, beside them or earlier."""
        start = self._start
        if "user_items" not in events or not start.protocol.joined_histories:
            return False
        if "recorder" in start.group_items:  # there a visit reaches a history by its copy alone
            return False
        own = events["user_items"]
        found = self._attended.holds(own, lambda a, b: bool(same_time(a, b, self._dates)))  # type: ignore[arg-type]
        if "group_items" not in events:
            return found
        frames = {name: pd.DataFrame(events[name]) for name in ("user_items", "group_items")}
        for name, frame in frames.items():
            if (ids := logs[name].booking_ids) is not None:
                frame["loose_booking"] = loose_bookings(pa.array(ids.values, pa.string()))[
                    ids.codes
                ]
        groups, frames["group_items"]["owner"] = np.unique(
            events["group_items"]["owner"], return_inverse=True
        )
        batch = replace(
            start,
            users=self._ids["user"],
            items=self._ids["item"],
            members=self._rosters(groups),
            user_items=frames["user_items"],
            group_items=frames["group_items"],
            dates=self._dates,
        )
        return found | copies_among(batch)

    def _known(self, name: str, rows: Columns, *, is_export: bool) -> np.ndarray:
        """Which of the rows the data holds already."""
        keyed = is_keyed(rows)
        known = self._rows[name].holds(rows, operator.eq) if keyed.any() else keyed.copy()
        if "rating" not in rows and len(known) > 1:
            known |= repeats_within(rows)
        if is_export and np.count_nonzero(~keyed) > 1:
            export = digest(name, rows_of(rows, ~keyed))
            if export in self._exports or export in self._first_exports:
                known |= ~keyed
            else:
                self._exports.append(export)
        if known.any():
            logging.getLogger("daga_fast").info("%s: %d rows were there already", name, known.sum())
        return known

    @cached_property
    def _first_exports(self) -> set[str]:
        """The digests of the tables that the model was trained on."""
        tables = {name: columns_of(getattr(self._start, name)) for name in EVENT_TABLES}
        return {
            digest(n, rows_of(t, ~is_keyed(t) & (t["split"] < ADDED))) for n, t in tables.items()
        }

    def _keep(self, name: str, rows: Columns, additions: Additions) -> None:
        if not len(rows["item"]):
            return
        earlier = additions.events.get(name)
        additions.events[name] = rows if earlier is None else stacked([earlier, rows])
        self._rows[name].add(rows)
        if name == "group_items":
            groups, owners = np.unique(rows["owner"], return_inverse=True)
            self._attended.add(_attendance({**rows, "owner": owners}, self._rosters(groups)))


def _attendance(visits: Columns, members: Lists) -> Columns:
    """A row for each member of each visit."""
    present = members.take(visits["owner"])
    return {**rows_of(visits, present.owners()), "owner": present.items}
