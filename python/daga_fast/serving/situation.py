"""A request's time, place and contexts, checked against what the model can use."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..data import Groups, Index
from ..data.contexts import context_code
from ..data.ids import id_list, sample, text
from ..data.io import key, read_table
from ..data.io.times import UNIX_SECONDS, iso_seconds, read_times
from ..data.io.values import number
from ..errors import InputError
from ..models import Model
from .query import Query


def check_situation(query: Query, model: Model) -> None:
    """A part of a request that would change nothing is an error."""
    if query.near is not None and "near" not in model.situations:
        raise InputError(
            "this model cannot use near: that needs counts or daga-plus, trained on a timed log "
            "whose items have a latitude and a longitude"
        )
    if query.context and "context" not in model.situations:
        raise InputError(f"unknown context {sample(query.context)}; this model uses none")


def situated(groups: Groups, index: Index, query: Query) -> Groups:
    """The groups, all in the query's situation."""
    time, count = request_time(query.time, index), len(groups)
    if time is None and query.near is None and not query.context:
        return groups
    return replace(
        groups,
        times=None if time is None else np.full(count, time),
        near=None if query.near is None else _degrees(query.near),
        contexts=np.tile(_contexts(query.context, index), (count, 1)) if query.context else None,
    )


def request_time(value: object, index: Index) -> float | None:
    """As the data counts time. Dates and Unix times serve for each other."""
    if value is None:
        return None
    if not index.has_times:
        raise InputError("this model cannot use a time, as its visits have none")
    time, is_date = iso_seconds(value) if isinstance(value, str) else math.nan, True
    if math.isnan(time):
        table = read_table([{"time": value}], ("time",), name="the request")
        if len(table) != 1:
            raise InputError(f"time must be one date or number, not {value!r}")
        times = read_times(table, "time", None)
        time, is_date = float(times.seconds[0]), times.dates
    if is_date and not index.protocol.calendar:
        raise InputError(f"the model's times are plain numbers, and {value!r} is a date")
    if not is_date and index.dates and not UNIX_SECONDS[0] <= time <= UNIX_SECONDS[1]:
        raise InputError(f"the model's times are dates, and {value!r} is none; write 2024-05-17")
    return time / index.protocol.seconds_per_unit if is_date else time


def _degrees(near: object) -> tuple[float, float]:
    if isinstance(near, Mapping):
        near = [near.get("latitude"), near.get("longitude")]
    parts = near.split(",") if isinstance(near, str) else id_list(near)
    degrees = [number(part.strip()) for part in parts]
    if len(degrees) != 2 or not (abs(degrees[0]) <= 90 and abs(degrees[1]) <= 180):
        raise InputError(
            f"near must be a latitude within ±90 and a longitude within ±180, not {near!r}"
        )
    return degrees[0], degrees[1]


def _contexts(given: Mapping[str, object], index: Index) -> np.ndarray:
    if not isinstance(given, Mapping):
        raise InputError(f"context must map names to values, not be a {type(given).__name__}")
    names, codes = list(index.contexts), np.full(len(index.contexts), -1)
    places = {key(name): place for place, name in enumerate(names)}
    for name, value in given.items():
        if (place := places.get(key(str(name)))) is None:
            raise InputError(
                f"unknown context {name!r}; this model has {sample(names, 9) or 'none'}"
            )
        values = index.contexts[names[place]]
        codes[place] = context_code(values, text(value))
        if codes[place] < 0:
            raise InputError(
                f"unknown {names[place]} {text(value)!r}; known are {sample(values, 9)}"
            )
    return codes
