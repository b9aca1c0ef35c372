"""The tables of our own layout as checked columns. No known id is looked at, so the cost of
reading a table is that of its own rows."""

import math
from collections.abc import Container, Mapping
from dataclasses import dataclass, field

import numpy as np

from ..errors import InputError
from .bookings import booking_ids, hashed
from .io import Table, TableSource, Texts, key, read_table
from .io.times import event_times
from .io.values import id_key, label, listed, sample, spelling, split_ids
from .options import DataOptions
from .protocol import TEST, TRAIN, VALIDATION

# The columns that each table must have.
LAYOUT = {
    "members": ("group", "user"),
    "user_items": ("user", "item"),
    "group_items": ("group", "item"),
    "user_ratings": ("user", "item", "rating"),
    "group_ratings": ("group", "item", "rating"),
    "items": ("item",),
    "eligible": ("item",),
}
MAX_ROWS = 200_000_000  # in each table
_SPLITS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("validation", "valid", "val"), VALIDATION),
    "test": TEST,
}


@dataclass
class Records:
    """One table. A column that it does not have is None, or absent from its dict."""

    name: str  # for messages
    ids: dict[str, Texts]  # of "group", "user" and "item", as the table spells them
    time: np.ndarray | None = None  # seconds, or plain numbers as they are
    dates: bool = False
    booking: np.ndarray | None = None  # hashes; 0 for none
    booking_ids: Texts | None = None  # as spelled; "" for none
    split: np.ndarray | None = None
    rating: np.ndarray | None = None
    criteria: dict[str, np.ndarray] = field(default_factory=dict)  # NaN where empty
    contexts: dict[str, Texts] = field(default_factory=dict)
    details: dict[str, Texts] = field(default_factory=dict)  # the other columns of `items`
    header: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(next(iter(self.ids.values())))


def read_records(
    kind: str,
    source: TableSource,
    options: DataOptions,
    *,
    known_bookings: Container[int] = (),
) -> Records:
    """Reads the table `kind` of the layout."""
    required = ("group",) if kind == "members" else LAYOUT[kind]
    table = read_table(source, required, options.columns, kind, options.encoding)
    if len(table) > MAX_ROWS:
        raise InputError(f"{table.name} has {len(table):,} rows; the limit is {MAX_ROWS:,}")
    if kind == "members":
        records = _members(table)
    elif kind == "items":
        records = _items(table)
    elif kind == "eligible":
        table = table.exploded("item")
        records = Records(table.name, {"item": table.ids("item")})
        records.contexts = context_columns(table, options.contexts or [])
    else:
        records = _events(kind, table, options, known_bookings)
    records.header = table.header
    records.notes += table.notes
    if unused := table.unused():
        records.notes.append(f"{table.name}: no use was made of the columns {sample(unused, 12)}")
    return records


def people(cell: object, known: Container[str] = ()) -> list:
    """The users of a cell in a `members` column: a list, or ids between commas or semicolons. Bars
    part them only if that gives `known` users, as ids such as auth0|17 hold one."""
    if (entries := listed(cell)) is not None:
        return entries
    if not isinstance(cell, str):
        return [cell] if spelling(cell) else []
    cell = cell.strip()
    if "," not in cell and cell not in known:
        if ";" in cell:
            return list(filter(None, map(str.strip, cell.split(";"))))
        if "|" in cell and any(part.strip() in known for part in cell.split("|")):
            return cell.split("|")
    enclosed = cell[:1] + cell[-1:] in ("[]", "{}", "()") and "," in cell
    return split_ids(cell[1:-1] if enclosed else cell)


def context_columns(table: Table, names: list[str]) -> dict[str, Texts]:
    table = table.as_named()
    return {name: table.text(name) for name in names if key(name) in map(key, table.header)}


def criterion_columns(table: Table, names: list[str]) -> dict[str, np.ndarray]:
    table = table.as_named()
    return {name: _scores(table, name) for name in names if key(name) in map(key, table.header)}


def _scores(table: Table, column: str) -> np.ndarray:
    values = table.numbers(column, optional=True)
    table.check(np.abs(values) > 1e18, column, "is too large")
    return values.astype(np.float32)


def _members(table: Table) -> Records:
    column = "members" if "members" in table and "user" not in table else "user"
    if len(table) or column in table:
        table = table.exploded(column, people if column == "members" else listed)
        return Records(table.name, {"group": table.ids("group"), "user": table.ids(column)})
    return Records(table.name, {"group": table.ids("group"), "user": Texts.of([])})


def _events(
    kind: str, table: Table, options: DataOptions, known_bookings: Container[int]
) -> Records:
    owner, notes, rating = LAYOUT[kind][0], [], None
    table = table.exploded(owner).exploded("item")
    if "rating" in LAYOUT[kind]:
        rating = _scores(table, "rating")
        if (blank := np.isnan(rating)).any():
            notes.append(f"{table.name}: {blank.sum():,} rows have no rating and were dropped")
            table, rating = table.filter(~blank), rating[~blank]
    records = Records(table.name, {owner: table.ids(owner), "item": table.ids("item")}, notes=notes)
    records.contexts = context_columns(table, options.contexts or [])
    if rating is not None:
        records.rating = rating
        records.criteria = criterion_columns(table, options.criteria or [])
    named = [*records.contexts, *records.criteria]
    if times := event_times(table, options.time_format, named):
        table.check(times.placeholders(), "time", "is a placeholder; give the time or drop the row")
        records.time, records.dates = times.seconds, times.dates
    if "booking" in table:
        records.booking_ids = booking_ids(table)
        records.booking = hashed(records.booking_ids, known_bookings)
    if "split" in table:
        split = table.text("split").map(lambda name: _SPLITS.get(label(name), -1), np.int8)
        table.check(split < 0, "split", "is not train, validation or test")
        records.split = split
    return records


def _items(table: Table) -> Records:
    items = table.ids("item")
    details = {name: _degrees(degrees) for name, degrees in table.coordinates().items()}
    details = {key(n): table.as_named().text(n) for n in table.unused()} | details
    same = items.respelled(id_key)
    if len(same.values) < len(same):
        first = np.unique(same.codes, return_index=True)[1][same.codes]
        for cells in details.values():
            table.check(
                cells.codes != cells.codes[first], "item", "stands twice, with different details"
            )
    return Records(table.name, {"item": items}, details=details)


def _degrees(degrees: np.ndarray) -> Texts:
    return Texts.of("" if math.isnan(value) else repr(value) for value in degrees.tolist())


def check_options(tables: Mapping[str, Records], options: DataOptions) -> None:
    """Every column that the options name must stand in some table."""
    header = list(dict.fromkeys(name for records in tables.values() for name in records.header))
    named = {
        **dict.fromkeys(options.criteria or [], "criterion"),
        **dict.fromkeys(options.contexts or [], "context"),
    }
    if len({*map(key, named)}) < len(options.criteria or []) + len(options.contexts or []):
        raise InputError(
            f"a column stands twice among the criteria and contexts {sample(named, 12)}"
        )
    events = [records for kind, records in tables.items() if kind != "eligible"]
    for name, role in named.items():
        if not any(name in records.criteria or name in records.contexts for records in events):
            tables_meant = "ratings" if role == "criterion" else "visits or ratings"
            raise InputError(
                f"the {role} {name!r} names no column of the {tables_meant}; "
                f"the tables have {sample(header, 12)}"
            )
    keys = {*map(key, header), "members", "friend"}  # the last two are for requests and `prepare`
    for ours, theirs in options.columns.items():
        if key(theirs) not in keys and ours not in keys:
            raise InputError(
                f"no table has the column {theirs!r} that was named for {ours}; "
                f"they have {sample(header, 12)}"
            )
