"""Joins checked tables into one `Dataset`: this is where ids become numbers."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ..errors import InputError
from .contexts import context_codes, context_values
from .dataset import EVENT_TABLES, Dataset, events
from .ids import Ids, id_key, sample
from .io import Texts
from .lists import Lists
from .options import DataOptions
from .protocol import TRAIN
from .records import Records
from .splits.keys import loose_bookings

MAX_IDS = 20_000_000  # of each kind
NO_SPLIT = -1
_FEW = 3

Codes = dict[str, np.ndarray]  # by table


def assemble(
    tables: Mapping[str, Records],
    options: DataOptions,
    known: Dataset | None = None,
    *,
    loose: bool = False,
) -> Dataset:
    """Group events without a `split` column get NO_SPLIT. With `known`, its numbers stay as they
    are and new ids follow them. `loose` adds `loose_booking`, for `separated`."""
    notes: list[str] = []
    users, user_codes = _number("user", tables, known.users if known else None)
    items, item_codes = _number("item", tables, known.items if known else None)
    groups, group_codes = _number("group", tables, known.groups if known else None)
    nobody = np.zeros(0, np.int32)
    pairs = group_codes.get("members", nobody), user_codes.get("members", nobody)
    members = Lists.of_pairs(*pairs, (len(groups), len(users))).with_values(None)

    logs = {name: tables[name] for name in EVENT_TABLES if name in tables}
    criteria = list(options.criteria or [])
    contexts = {
        name: context_values(
            (log.contexts[name] for log in logs.values() if name in log.contexts),
            before=known.contexts.get(name, []) if known else [],
        )
        for name in options.contexts or []
    }
    frames: dict[str, Any] = dict.fromkeys(EVENT_TABLES, events())
    for name, log in logs.items():
        if name.startswith("group"):
            split = NO_SPLIT if log.split is None else log.split
            frame = events(group_codes[name], item_codes[name], split)
        else:
            frame = events(user_codes[name], item_codes[name], TRAIN)
        frame = frame.assign(**event_fields(log, criteria, contexts))
        if loose and (bookings := log.booking_ids) is not None:
            by_value = loose_bookings(pa.array(bookings.values, pa.string()))
            frame["loose_booking"] = by_value[bookings.codes]
        frames[name] = without_repeats(frame) if log.rating is None else frame
        if dropped := len(frame) - len(frames[name]):
            notes.append(f"{log.name}: {dropped:,} rows repeat another's time or booking")
    timed = {log.dates: log.name for log in logs.values() if log.time is not None}
    if len(timed) > 1:
        raise InputError(f"{timed[True]} has dates, but {timed[False]} has plain numbers as times")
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
        dates=True in timed,
        notes=notes,
    )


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


def event_fields(
    records: Records, criteria: list[str], contexts: Mapping[str, list[str]]
) -> dict[str, np.ndarray]:
    """The columns of an event table that follow its owner, item and split."""
    given = {"time": records.time, "booking": records.booking, "rating": records.rating}
    fields = {name: values for name, values in given.items() if values is not None}
    return fields | rating_fields(records, [] if records.rating is None else criteria, contexts)


def rating_fields(
    records: Records, criteria: list[str], contexts: Mapping[str, list[str]]
) -> dict[str, np.ndarray]:
    """Each row's criteria and contexts by number: NaN and -1 where it has none."""
    fields: dict[str, np.ndarray] = {}
    for i, name in enumerate(criteria):
        absent = np.full(len(records), np.nan, np.float32)
        fields[f"criterion{i}"] = records.criteria.get(name, absent)
    for i, (name, values) in enumerate(contexts.items()):
        cells = records.contexts.get(name)
        fields[f"context{i}"] = (
            np.full(len(records), -1, np.int32) if cells is None else context_codes(values, cells)
        )
    return fields


def _number(kind: str, tables: Mapping[str, Records], known: Ids | None) -> tuple[Ids, Codes]:
    having = {name: records for name, records in tables.items() if kind in records.ids}
    ids = Ids.of_columns(records.ids[kind] for records in having.values())
    if known is None:
        check_joins(
            kind, [r for name, r in having.items() if not _apart_by_chance(kind, name, having)]
        )
    else:
        found, ids = ids, known.copy()
        ids.extend(Texts.of(found.names))
    if len(ids) > MAX_IDS:
        raise InputError(f"there are {len(ids):,} {kind}s; the limit is {MAX_IDS:,}")
    return ids, {name: ids.codes(records.ids[kind]) for name, records in having.items()}


def _apart_by_chance(kind: str, name: str, tables: Mapping[str, Records]) -> bool:
    """A few solo visits may all be to items where no group went. That is no mismatch of ids, if
    they are of the same form as the others' and none differs only by its case or leading zeros."""
    if kind != "item" or not name.startswith("user"):
        return False
    own = tables[name].ids[kind].values
    groups = [t.ids[kind].values for other, t in tables.items() if other.startswith("group")]
    if len(own) > _FEW or not groups:
        return False
    others = set().union(*groups)
    loose = {item.casefold().lstrip("0") for item in others}
    return loose.isdisjoint(item.casefold().lstrip("0") for item in own) and not (
        {*map(_form, own)}.isdisjoint(map(_form, others))
    )


def _form(name: str) -> str:
    return re.sub(r"[^\W\d]+", "a", re.sub(r"\d+", "0", name))


def check_joins(kind: str, tables: Iterable[Records]) -> None:
    """Shared ids must lead from every table to every other."""
    filled = [records for records in tables if len(records)]
    if len(filled) < 2:
        return
    keys = [set(map(id_key, records.ids[kind].values)) for records in filled]
    joined, waiting = [0], list(range(1, len(filled)))
    for table in joined:  # grows as it is read
        joined += [other for other in waiting if not keys[table].isdisjoint(keys[other])]
        waiting = [other for other in waiting if other not in joined]
    if waiting:
        first, apart = filled[0], filled[waiting[0]]
        raise InputError(
            f"{first.name} and {apart.name} share no {kind} id: one has "
            f"{sample(first.ids[kind].values)}, the other {sample(apart.ids[kind].values)}"
        )


def _eligible(
    table: Records | None, items: np.ndarray | None, contexts: dict[str, list[str]]
) -> dict[str, dict[str, list[int]]]:
    if table is None or items is None:
        return {}
    if not table.contexts:
        named = sample(contexts, 9) or "that the option `contexts` names"
        raise InputError(f"{table.name} needs a column for one of the contexts {named}")
    rules = {}
    for name, cells in table.contexts.items():
        values = contexts[name]
        by_value = pd.Series(items).groupby(context_codes(values, cells))
        rules[name] = {
            values[code]: sorted(set(some.tolist())) for code, some in by_value if code >= 0
        }
    return rules


def _item_columns(
    table: Records | None, items: np.ndarray | None, count: int
) -> dict[str, list[str]]:
    if table is None or items is None:
        return {}
    columns = {}
    for name, cells in table.details.items():
        by_item = np.full(count, "", object)
        by_item[items] = cells.array()
        columns[name] = by_item.tolist()
    return columns
