"""A column of dates or numbers, as seconds."""

import re
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from .table import Table, as_numbers

DAY = 86400.0
_SPELLINGS = 6  # formats that one column may mix, as dates with and without a time do


@dataclass
class Times:
    seconds: np.ndarray
    dates: bool  # false for plain numbers, which are taken as they are


def read_times(table: Table, column: str, time_format: str | None) -> Times:
    cells = table.text(column)
    table.check(pc.equal(cells, ""), column, "is empty")
    if pa.types.is_temporal(table[column].type):
        return Times(_seconds(table[column].to_pandas(), "ISO8601"), True)
    distinct = pc.unique(cells)
    which = pc.index_in(cells, distinct).to_numpy()
    if not time_format and np.isfinite(numbers := as_numbers(distinct)).all():
        return Times(numbers[which], False)
    texts = distinct.to_pandas()
    seconds = _seconds(texts, time_format or "ISO8601")
    if time_format:
        iso = texts.str.match(r"\d{4}-\d\d-\d\d").to_numpy(bool) & np.isnan(seconds)
        seconds[iso] = _seconds(texts[iso], "ISO8601")
    elif (rest := np.isnan(seconds)).any():
        readings = [_read_spelled(texts[rest], day_first) for day_first in (False, True)]
        failures = [np.isnan(reading).sum() for reading in readings]
        seconds[rest] = readings[int(np.argmin(failures))]
        if not any(failures):
            rest[rest] = readings[0] != readings[1]
            table.check(
                rest[which],
                column,
                "can be read day first or month first; say which, as in --time-format %d/%m/%Y",
            )
    advice = f"does not fit {time_format!r}" if time_format else "is no date; give --time-format"
    table.check(np.isnan(seconds)[which], column, advice)
    return Times(seconds[which], True)


def _seconds(values: pd.Series, time_format: str) -> np.ndarray:
    """NaN where a value does not fit. A time with no zone is taken as UTC."""
    stamps = pd.to_datetime(values, format=time_format, errors="coerce", utc=True)
    return np.array((stamps - pd.Timestamp(0, tz="UTC")).dt.total_seconds(), float)


def _read_spelled(texts: pd.Series, day_first: bool) -> np.ndarray:
    """Every value with one order of day and month, in the formats that pandas recognises."""
    seconds = np.full(len(texts), np.nan)
    untried = np.ones(len(texts), bool)
    for _ in range(_SPELLINGS):
        if not untried.any():
            break
        first = int(np.argmax(untried))
        morning = re.sub(
            r"(?i)\b\d\d?(:[\d:]+ ?)[AP]M", r"01\1AM", texts.iloc[first]
        )  # PM is not guessed
        with warnings.catch_warnings(action="ignore"):
            found = guess_datetime_format(morning, dayfirst=day_first)
        untried[first] = False
        if found is None or "%Y" not in found:
            continue
        if "%m" in found and (found.find("%d") < found.find("%m")) != (
            day_first and found[:2] != "%Y"
        ):
            found = found.replace("%d", "\0").replace("%m", "%d").replace("\0", "%m")
        missing = np.isnan(seconds)
        seconds[missing] = _seconds(texts[missing], found)
        untried &= np.isnan(seconds)
    return seconds
