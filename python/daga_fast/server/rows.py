"""Posted tables in the one form that is added and stored, whatever the client's spelling."""

import datetime
import math
from typing import Any

from ..data import DataOptions, Dataset
from ..data.admission import admitted
from ..data.load import read_tables
from ..data.records import Records
from ..errors import InputError
from ..storage.events import TIME, Events
from .bodies import Tables


def storable(tables: Tables, data: Dataset, options: DataOptions) -> tuple[Events, list[str]]:
    """The rows that may be added, with only the columns that a model uses; and notes."""
    if not any(tables.values()):
        raise InputError('there are no rows; send tables by name, as {"user_items": [{...}]}')
    options = options.with_defaults(contexts=list(data.contexts), criteria=data.criteria)
    read = read_tables({name: rows for name, rows in tables.items() if rows}, options)
    if any(records.split is not None for records in read.values()):
        raise InputError("a new event is in no split; leave that column out")
    events = {
        name: _rows(records) for name, records in admitted(read, data).items() if len(records)
    }
    return events, [note for records in read.values() for note in records.notes]


def _rows(records: Records) -> list[dict[str, Any]]:
    texts = {**records.details, **records.contexts, **records.ids}
    if records.booking_ids is not None:
        texts["booking"] = records.booking_ids
    columns: dict[str, list] = {name: cells.tolist() for name, cells in texts.items()}
    if records.time is not None:
        times = records.time.tolist()
        columns[TIME] = list(map(_date, times)) if records.dates else times
    if records.rating is not None:
        for name, scores in {"rating": records.rating, **records.criteria}.items():
            columns[name] = [None if math.isnan(score) else score for score in scores.tolist()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _date(seconds: float) -> str:
    return datetime.datetime.fromtimestamp(seconds, datetime.UTC).isoformat()
