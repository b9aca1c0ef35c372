"""Conditions on a table's columns, as "city=Paris" or "capacity>=6"."""

import difflib
import math
import operator
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

import numpy as np

from ..errors import InputError
from .io import Table, key
from .io.times import DAY, duration, iso_seconds, read_times
from .io.values import (
    NOT_GIVEN,
    exact_number,
    id_key,
    is_list,
    label,
    parts,
    plain,
    readings,
    spelling,
)

Where = Iterable[str] | Mapping[str, object] | str

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_SINGLE_VALUED = ("item", "title", "name")


@dataclass(frozen=True)
class Condition:
    column: str
    sign: str
    values: tuple[str, ...]  # alternatives, for = and !=

    def __str__(self) -> str:
        return f"{self.column}{self.sign}{'|'.join(self.values)}"


def conditions(where: Where | None) -> list[Condition]:
    """From text, or from a mapping of columns to a value or a list of alternatives."""
    if isinstance(where, Mapping):
        return [_of_pair(str(column), plain(value)) for column, value in where.items()]
    if where is None:
        return []
    return [_parsed(condition) for condition in (where if is_list(where) else [where])]


def _of_pair(column: str, value: object) -> Condition:
    if isinstance(value, Mapping):
        raise InputError(f"the condition on {column!r} is a dict; write it as '{column}>=6'")
    if not is_list(value):
        return _parsed(f"{column}={spelling(value)}")
    condition = _parsed(f"{column}=")
    if condition.sign in _ORDERS:
        raise InputError(f"{condition.column}{condition.sign} takes one value, not a list")
    return Condition(condition.column, condition.sign, tuple(map(spelling, value)))  # type: ignore[call-overload]


def _parsed(condition: object) -> Condition:
    pattern = r"([^<>=]+?)(!=|<>|<=|>=|==?|<|>)(?![<>=])(.*)"
    found = re.fullmatch(pattern, condition, re.DOTALL) if isinstance(condition, str) else None
    if found is None:
        raise InputError(f"{condition!r} is no condition, such as city=Paris or capacity>=6")
    column, sign, value = (part.strip() for part in found.groups())
    sign = {"==": "=", "<>": "!="}.get(sign, sign)
    return Condition(
        column, sign, (value,) if sign in _ORDERS else tuple(map(str.strip, value.split("|")))
    )


def _token(value: str) -> str | Decimal:
    """What two equal values share. 4 and 4.0 are one number, but 007 is a code."""
    number = None if re.match(r"0\d|.*\d[eE]\d", value) else exact_number(value)
    return label(id_key(value)) if number is None else number


class _Column:
    """One column, in the forms that conditions compare. Each is made when first needed."""

    def __init__(self, table: Table, name: str, time_format: str | None) -> None:
        self.table, self.name, self.time_format = table, name, time_format
        self.cells = table.text(name)

    @cached_property
    def holders(self) -> dict[str | Decimal, list[int]]:
        """The distinct cells that hold each value, whole or as one of several."""
        holders: dict[str | Decimal, list[int]] = {}
        single = key(self.name) in _SINGLE_VALUED
        for code, cell in enumerate(self.cells.values):
            for value in {cell, *([] if single else parts(cell))}:
                holders.setdefault(_token(value), []).append(code)
        return holders

    @cached_property
    def numbers(self) -> np.ndarray:
        return self.table.numbers(self.name, optional=True)

    @cached_property
    def given(self) -> np.ndarray:
        return self.cells.map(lambda cell: label(cell) not in NOT_GIVEN, bool)

    @cached_property
    def dates(self) -> np.ndarray:
        seconds = np.full(len(self.cells), np.nan)
        if self.given.any():
            times = read_times(self.table.filter(self.given), self.name, self.time_format)
            self.table.check(self.given & (not times.dates), self.name, "is no date")
            seconds[self.given] = times.seconds
        return seconds

    @cached_property
    def durations(self) -> np.ndarray:
        seconds = self.cells.map(duration, float)
        self.table.check(np.isnan(seconds) & self.given, self.name, "is no duration")
        return seconds


class Matcher:
    """Tests conditions on one table, and keeps what it has worked out about its columns."""

    def __init__(self, table: Table, time_format: str | None = None) -> None:
        self.table, self.time_format = table, time_format
        self._columns: dict[str, _Column] = {}

    def _column(self, name: str) -> _Column:
        if key(name) not in self._columns:
            own = self.table.as_named()
            table = own if name in own else self.table
            self._columns[key(name)] = _Column(table, name, self.time_format)
        return self._columns[key(name)]

    def matches(self, condition: Condition) -> np.ndarray:
        """= and != compare numbers as numbers and text without its case, and look inside a cell of
        several values. The others compare numbers, dates or durations; an empty cell meets none."""
        column = self._column(condition.column)
        if condition.sign not in _ORDERS:
            holds = np.zeros(len(column.cells.values), bool)
            for value in condition.values:
                holds[column.holders.get(_token(value), [])] = True
            return holds[column.cells.codes] != (condition.sign == "!=")
        compare, (value,) = _ORDERS[condition.sign], condition.values
        if (number := exact_number(value)) is not None:
            return compare(column.numbers, float(number))
        if not math.isnan(seconds := iso_seconds(value)):
            whole_day = len(value) == len("2026-01-31")
            return compare(column.dates // DAY * DAY if whole_day else column.dates, seconds)
        if not math.isnan(seconds := duration(value)):
            return compare(column.durations, seconds)
        cause = "may be a decimal or thousands" if readings(value) else "is no number"
        raise InputError(f"{str(condition)!r} compares with {value!r}, which {cause}")

    def unmatched(self, condition: Condition) -> list[str]:
        """The values of an = or != that no row has. One that is a slip away from a value that rows
        do have is an error, as `genre!=Horor` would let every horror film through."""
        if condition.sign in _ORDERS:
            return []
        holders = self._column(condition.column).holders
        missing = [value for value in condition.values if value and _token(value) not in holders]
        for value in missing[:5]:  # the search is slow
            word = label(value).strip("'\"")
            if readings(value) or not 4 <= len(word) <= 100 or re.search(r"\d", word):
                continue
            alike = [k for k in holders if isinstance(k, str) and abs(len(k) - len(word)) <= 1]
            if close := difflib.get_close_matches(word, alike, n=1, cutoff=0.75):
                raise InputError(
                    f"nothing in {self.table.name} has the {condition.column} {value!r}; "
                    f"did you mean {close[0]!r}?"
                )
        return missing
