"""Dates, plain numbers and durations, as seconds."""

import datetime
import math
import re
import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from ...errors import InputError
from .table import Cells, Table, cast, is_text, plain_numbers, texts
from .texts import Texts
from .values import readings

DAY = 86400.0
UNIX_SECONDS = 1e8, 1e10  # 1973 to 2286: a plain number in this range is taken for a date
_EARLIEST = datetime.datetime(1900, 1, 3, tzinfo=datetime.UTC).timestamp()
_LATEST = datetime.datetime(2099, 1, 1, tzinfo=datetime.UTC).timestamp()
_SPELLINGS = 6  # formats that one column may mix, as dates with and without a time do
_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)? ?([AP]M)?", re.IGNORECASE)
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d(?!.\d\d(:\d\d)?[.,])")  # 10.30 is not 10 hours and 0.3 s
_DURATION = re.compile(
    r"(?=.)-?(\d+(\.\d+)? ?[a-zA-Z]+ ?)*(\d+:\d\d:\d\d(\.\d+)?)?|P(\d+[WD])*(T(\d+[HMS])+)?"
)
# Time formats for dates that are written as numbers: the seconds in a unit, 1970-01-01 in that
# unit, and the range in which such a date lies today.
_COUNTS = {
    "unix": (1.0, 0, UNIX_SECONDS),
    "unix-ms": (1e-3, 0, (1e11, 1e13)),
    "spreadsheet": (DAY, 25569, (32874, 54789)),
}
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


@dataclass
class Times:
    seconds: np.ndarray
    dates: bool  # false for plain numbers, which are taken as they are

    def likely_format(self) -> str | None:
        """The time format under which these plain numbers would be dates of our time."""
        low, high = self.seconds.min(), self.seconds.max()
        fits = (
            name for name, (_, _, (first, last)) in _COUNTS.items() if first <= low <= high <= last
        )
        return None if self.dates else next(fits, None)

    def placeholders(self) -> np.ndarray:
        """The dates that databases and spreadsheets write for "none", as 9999-12-31."""
        if not self.dates:
            return np.zeros(len(self.seconds), bool)
        found = (self.seconds < _EARLIEST) | (self.seconds >= _LATEST)
        if (epoch := self.seconds == 0).any():  # 1970-01-01, unless the log really starts there
            later = self.seconds[~found & ~epoch]
            found |= epoch & (len(later) > 0 and later.min() > 3650 * DAY)
        return found


def iso_seconds(text: str) -> float:
    """NaN for any other spelling. A time with no zone is taken as UTC."""
    if not _ISO_DAY.match(text):
        return math.nan
    try:
        stamp = datetime.datetime.fromisoformat(text.removesuffix("UTC").rstrip().upper())
    except ValueError:
        return _EARLIEST - DAY if text.startswith("0000-00-00") else math.nan
    return (stamp if stamp.tzinfo else stamp.replace(tzinfo=datetime.UTC)).timestamp()


def read_times(table: Table, column: str, time_format: str | None) -> Times:
    if time_format in _COUNTS and all(map(readings, texts(table[column][:1]).values)):
        unit, epoch, _ = _COUNTS[time_format]
        return Times(np.round((table.numbers(column) - epoch) * unit, 3), dates=True)
    time_format = None if time_format in _COUNTS else time_format
    if (typed := _typed(table[column], time_format)) is not None:
        table.check(~np.isfinite(typed.seconds), column, "is empty")
        return typed
    cells = table.text(column)
    if "" in cells.values:
        table.fail(cells.array() == "", column, "is empty")
    if not time_format and all(map(readings, cells.values)):
        return Times(table.numbers(column), dates=False)
    if all(map(_CLOCK.fullmatch, cells.values)) and "date" in table:
        days = table.text("date").respelled(lambda day: day.removesuffix(" 00:00:00"))
        cells = Texts.of((days.array() + " " + cells.array()).tolist())
    if time_format:
        seconds = _formatted(pd.Series(cells.values), time_format)
        unread = np.flatnonzero(np.isnan(seconds))
        seconds[unread] = [iso_seconds(cells.values[i]) for i in unread]
    else:
        seconds = np.array([iso_seconds(value) for value in cells.values])
    if not (rest := np.isnan(seconds)).any():
        return Times(seconds[cells.codes], dates=True)
    if not time_format:
        spelled = pd.Series(cells.values)[rest]
        month_first, day_first = (_guessed(spelled, day_first) for day_first in (False, True))
        seconds[rest] = min(month_first, day_first, key=lambda found: np.isnan(found).sum())
        if not np.isnan(month_first + day_first).any():
            rest[rest] = month_first != day_first
            table.check(
                rest[cells.codes],
                column,
                "can be read day first or month first; say which, as in --time-format %d/%m/%Y",
            )
    advice = "is no date; give --time-format, or name the column among the contexts"
    cause = f"does not fit {time_format!r}" if time_format else advice
    table.check(np.isnan(seconds)[cells.codes], column, cause)
    return Times(seconds[cells.codes], dates=True)


def event_times(table: Table, time_format: str | None, contexts: list[str]) -> Times | None:
    """Of the time column, if there is one. A context named Time is not it."""
    if contexts and "time" not in table.renames:
        claimed = {f"context {name}": name for name in contexts}
        table = replace(table, renames={**table.renames, **claimed})
    if not len(table) or "time" not in table:
        return None
    times = read_times(table, "time", time_format)
    if (likely := times.likely_format()) not in (None, "unix"):  # those are seconds as they are
        table.notes.append(
            f"{table.name}: the times were taken as plain numbers; if they are dates, give "
            f"--time-format {likely}"
        )
    return times


def _typed(cells: Cells, time_format: str | None) -> Times | None:
    """The columns that need no look at each cell: timestamps, durations, numbers, one ISO form."""
    if isinstance(cells, list):
        if all(isinstance(cell, datetime.timedelta) for cell in cells):
            return Times(np.array([cell.total_seconds() for cell in cells]), dates=False)
    elif pa.types.is_timestamp(cells.type):
        return Times(_timestamp_seconds(cells), dates=True)
    if time_format:
        return None
    if (numbers := plain_numbers(cells)) is not None:
        return Times(numbers, dates=False)
    if not isinstance(cells, list) and is_text(cells.type):
        for zone in ("UTC", None):
            if (stamps := cast(cells, pa.timestamp("us", zone))) is not None:
                return Times(_timestamp_seconds(stamps), dates=True)
    return None


def _timestamp_seconds(stamps: pa.ChunkedArray) -> np.ndarray:
    """To the microsecond, as Python's own dates are."""
    ticks, per_second = stamps.cast(pa.int64()), _PER_SECOND[stamps.type.unit]
    if per_second > 10**6:
        ticks, per_second = pc.divide(ticks, 1000), 10**6
    return np.array(ticks.cast(pa.float64(), safe=False)) / per_second


def _formatted(values: pd.Series, time_format: str) -> np.ndarray:
    """NaN where a value does not fit."""
    if time_format in ("mixed", "ISO8601"):  # pandas' own words, which would guess or mix zones
        return np.full(len(values), np.nan)
    try:
        stamps = pd.to_datetime(values, format=time_format, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise InputError(f"{time_format!r} is no time format, such as %d/%m/%Y") from error
    return _timestamp_seconds(pa.chunked_array([pa.array(stamps)]))


def _guessed(texts: pd.Series, day_first: bool) -> np.ndarray:
    """Every value with one order of day and month, in the formats that pandas recognises."""
    seconds = np.full(len(texts), np.nan)
    untried = np.ones(len(texts), bool)
    for _ in range(_SPELLINGS):
        if not untried.any():
            break
        first = int(np.argmax(untried))
        # pandas recognises AM, but not PM.
        morning = re.sub(r"(?i)\b\d\d?(:[\d:]+ ?)[AP]M", r"01\1AM", texts.iloc[first])
        with warnings.catch_warnings(action="ignore"):
            found = guess_datetime_format(morning, dayfirst=day_first)
        untried[first] = False
        if found is None or "%Y" not in found or found == "%Y":
            continue
        wanted = day_first and not found.startswith("%Y")
        if "%m" in found and "%d" in found and (found.find("%d") < found.find("%m")) != wanted:
            found = found.replace("%d", "\0").replace("%m", "%d").replace("\0", "%m")
        missing = np.isnan(seconds)
        seconds[missing] = _formatted(texts[missing], found)
        untried &= np.isnan(seconds)
    return seconds


def duration(value: object) -> float:
    """The seconds of a timedelta, or of text such as 30min, 1,5h, 1h 30m, 00:30:00 or PT30M. NaN
    for anything else, and for 1:30, 1h30 and 1M, which leave a unit open."""
    if isinstance(value, str):
        # pandas drops a comma and joins the digits around a space, so only clear forms reach it.
        value = re.sub(r"(?<=\d),(?=\d\d?(?!\d))", ".", value.strip())
        if not _DURATION.fullmatch(value):
            return math.nan
        value = re.sub(r"(?<=min|sec|.hr)s|(?<=w)eeks?", "", value)
    elif not isinstance(value, datetime.timedelta | np.timedelta64):
        return math.nan
    try:
        with warnings.catch_warnings(action="ignore"):
            return float(pd.Timedelta(value) / pd.Timedelta(seconds=1))
    except (ValueError, OverflowError):
        return math.nan
