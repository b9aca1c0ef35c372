"""Joins tables of text into one `Dataset` of numbers."""

import unicodedata
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from .dataset import EVENT_TABLES, Dataset, events
from .ids import Ids, all_floats, as_integers, sample
from .io.table import Table, key
from .io.times import read_times
from .lists import Lists
from .options import DataOptions

# The columns that each table of our own layout must have.
LAYOUT = {
    "members": ("group", "user"),
    "user_items": ("user", "item"),
    "group_items": ("group", "item"),
    "user_ratings": ("user", "item", "rating"),
    "group_ratings": ("group", "item", "rating"),
    "items": ("item",),
    "eligible": ("item",),
}
MAX_IDS = 20_000_000  # of each kind
MAX_ROWS = 200_000_000  # in each table
_SPLIT_NAMES = {"train": 0, "training": 0, "validation": 1, "valid": 1, "val": 1, "test": 2}
NO_SPLIT = -1
_NOT_GIVEN = ("", "na", "n/a", "nan", "null")

Codes = dict[str, np.ndarray]  # by table


def assemble(
    tables: Mapping[str, Table], options: DataOptions, known: Dataset | None = None
) -> Dataset:
    """Events without a `split` column get NO_SPLIT. With `known`, its numbers stay as they are and
    new ids follow them."""
    for table in tables.values():
        if len(table) > MAX_ROWS:
            raise InputError(f"{table.name} has {len(table):,} rows; the limit is {MAX_ROWS:,}")
    notes: list[str] = []
    users, user_codes = _number("user", tables, known.users if known else None)
    items, item_codes = _number("item", tables, known.items if known else None)
    groups, group_codes = _number("group", tables, known.groups if known else None)
    nobody = np.zeros(0, np.int32)
    pairs = group_codes.get("members", nobody), user_codes.get("members", nobody)
    members = Lists.of_pairs(*pairs, (len(groups), len(users))).with_values(None)

    rated = [tables[name] for name in ("group_ratings", "user_ratings") if name in tables]
    logs = [tables[name] for name in EVENT_TABLES if name in tables]
    criteria = list(options.criteria or [])
    if known is None:
        _check_named("criterion", criteria, rated)
        _check_named("context", options.contexts or [], logs)
    contexts = {name: _context_values(name, logs, known) for name in options.contexts or []}
    frames: dict[str, Any] = dict.fromkeys(EVENT_TABLES, events())
    kinds = set()
    for name in filter(tables.__contains__, EVENT_TABLES):
        table, by_group = tables[name], name.startswith("group")
        owners = (group_codes if by_group else user_codes)[name]
        frame = events(owners, item_codes[name], _splits(table) if by_group else 0)
        table = replace(table, claimed=[*criteria, *contexts])
        if "time" in table and len(table):
            times = read_times(table, "time", options.time_format)
            frame["time"] = times.seconds
            kinds.add(times.dates)
        if "booking" in table:
            frame["booking"] = _fingerprints(table.text("booking"))
        table = tables[name]
        if name.endswith("ratings"):
            frame["rating"] = table.numbers("rating").astype(np.float32)
            frames[name] = frame.assign(**rating_fields(table, criteria, contexts, by_group))
            continue
        frames[name] = without_repeats(frame.assign(**rating_fields(table, [], contexts, False)))
        if dropped := len(frame) - len(frames[name]):
            notes.append(f"{table.name}: {dropped:,} rows repeat another's time or booking")
    if len(kinds) > 1:
        raise InputError("one table's times are dates, and another's plain numbers")
    return Dataset(
        users,
        items,
        groups,
        members,
        **frames,
        criteria=criteria,
        contexts=contexts,
        eligible=_eligible(tables.get("eligible"), item_codes.get("eligible"), contexts),
        item_columns=_item_columns(tables.get("items"), item_codes.get("items"), len(items)),
        dates=True in kinds,
        notes=notes,
    )


def _check_named(kind: str, names: list[str], tables: list[Table]) -> None:
    for name in names:
        if not any(name in table for table in tables):
            columns = dict.fromkeys(c for table in tables for c in table.data.column_names)
            has = f"there are {sample(columns, 12)}" if tables else "there are no ratings"
            raise InputError(f"the {kind} {name!r} names no column; {has}")


def without_repeats(frame: pd.DataFrame) -> pd.DataFrame:
    """A repeated interaction is another visit, unless its time or its booking matches too."""
    repeat = np.zeros(len(frame), bool)
    if "time" in frame:
        repeat |= frame.duplicated(["owner", "item", "time"]).to_numpy()
    if "booking" in frame:
        repeat |= (
            frame.duplicated(["owner", "item", "booking"]) & (frame["booking"] != 0)
        ).to_numpy()
    return frame[~repeat].reset_index(drop=True) if repeat.any() else frame


def rating_fields(
    table: Table, criteria: list[str], contexts: dict[str, list[str]], required: bool
) -> dict[str, np.ndarray]:
    """The criteria and contexts of each row. Unless `required`, a column may be absent."""
    fields: dict[str, np.ndarray] = {}
    for i, name in enumerate(criteria):
        given = required or name in table
        values = table.numbers(name, optional=True) if given else np.full(len(table), np.nan)
        fields[f"criterion{i}"] = values.astype(np.float32)
    for i, (name, known) in enumerate(contexts.items()):
        given = required or name in table
        codes = (
            context_codes(known, table.text(name)) if given else np.full(len(table), -1, np.int32)
        )
        fields[f"context{i}"] = codes
    return fields


def _number(kind: str, tables: Mapping[str, Table], known: Ids | None) -> tuple[Ids, Codes]:
    columns = {name: t.ids(kind) for name, t in tables.items() if kind in LAYOUT[name]}
    distinct = {name: pc.unique(cells) for name, cells in columns.items() if len(cells)}
    floats = [name for name, names in distinct.items() if all_floats(names)]
    if len(floats) < len(distinct) or (known and not all_floats(known.array)):
        for name in floats:
            columns[name] = as_integers(columns[name])
            distinct[name] = pc.unique(columns[name])
    if known is None:
        _check_joins(kind, tables, distinct)
    ids = Ids.of_columns(distinct.values())
    ids = ids if known is None else known.extended(ids.array)
    if len(ids) > MAX_IDS:
        raise InputError(f"there are {len(ids):,} {kind}s; the limit is {MAX_IDS:,}")
    return ids, {name: ids.codes(cells) for name, cells in columns.items()}


def _check_joins(kind: str, tables: Mapping[str, Table], distinct: dict[str, pa.Array]) -> None:
    """Shared ids must lead from every table to every other."""
    joined, waiting = list(distinct)[:1], list(distinct)[1:]
    for name in joined:  # grows as it is read
        joined += [n for n in waiting if pc.any(pc.is_in(distinct[n], distinct[name])).as_py()]
        waiting = [n for n in waiting if n not in joined]
    if waiting:
        raise InputError(
            f"{tables[joined[0]].name} and {tables[waiting[0]].name} share no {kind} id: one has "
            f"{sample(distinct[joined[0]])}, the other {sample(distinct[waiting[0]])}"
        )


def _splits(table: Table) -> np.ndarray | int:
    if "split" not in table:
        return NO_SPLIT
    codes = Ids(list(_SPLIT_NAMES)).codes(pc.utf8_lower(table.text("split")))
    table.check(codes < 0, "split", "is not train, validation or test")
    return np.array(list(_SPLIT_NAMES.values()))[codes]


def _fingerprints(cells: pa.ChunkedArray) -> np.ndarray:
    """A 64-bit hash of each cell; 0 for an empty one."""
    hashes = pd.util.hash_array(cells.to_numpy()).view(np.int64)
    return np.where(np.asarray(pc.equal(cells, "")), 0, hashes)


def _context_values(name: str, tables: list[Table], known: Dataset | None) -> list[str]:
    before = known.contexts.get(name, []) if known else []
    found = Ids.of_columns(table.text(name) for table in tables if name in table).names
    values: dict[str, str] = {}
    for value in (*before, *(value for value in found if _label(value) not in _NOT_GIVEN)):
        values.setdefault(_label(value), value)
    return list(values.values())


def _label(value: str) -> str:
    return unicodedata.normalize("NFKC", value).casefold()


def context_codes(values: list[str], cells: pa.ChunkedArray) -> np.ndarray:
    """Each cell's place among a context's values, whatever its case; -1 for none."""
    places = {_label(value): place for place, value in enumerate(values)}
    distinct = Ids.of_columns([cells])
    codes = np.array([places.get(_label(cell), -1) for cell in distinct.names], np.int32)
    return codes[distinct.codes(cells)]


def _eligible(
    table: Table | None, items: np.ndarray | None, contexts: dict[str, list[str]]
) -> dict:
    if table is None or items is None or not contexts:
        return {}
    named = [name for name in contexts if name in table]
    if not named:
        raise InputError(
            f"{table.name} needs a column for one of the contexts {sample(contexts, 9)}"
        )
    rules = {}
    for name in named:
        values = contexts[name]
        by_value = pd.Series(items).groupby(context_codes(values, table.text(name)))
        rules[name] = {
            values[code]: sorted(set(some.tolist())) for code, some in by_value if code >= 0
        }
    return rules


def _item_columns(
    table: Table | None, items: np.ndarray | None, count: int
) -> dict[str, list[str]]:
    if table is None or items is None:
        return {}
    names = table.other_columns("item", "latitude", "longitude")
    cells = pd.DataFrame({key(name): table.text(name).to_numpy() for name in names}, index=items)
    for name, degrees in table.coordinates().items():
        cells[name] = ["" if np.isnan(value) else repr(value) for value in degrees.tolist()]
    differs = cells.index.duplicated() & ~cells.reset_index().duplicated().to_numpy()
    table.check(differs, "item", "stands twice, with different details")
    return cells[~cells.index.duplicated()].reindex(range(count), fill_value="").to_dict("list")
