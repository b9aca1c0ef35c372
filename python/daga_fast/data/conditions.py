"""Conditions on a table's columns, as "city=Paris" or "capacity>=6"."""

import operator
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import InputError
from .io.table import Table, as_numbers

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def matches(table: Table, condition: str) -> np.ndarray:
    """= and != compare text without its case, and take alternatives as "a|b". The others compare
    numbers, and an empty cell meets none of them."""
    parts = re.fullmatch(r"(.+?)(!=|<=|>=|==?|<|>)(.*)", condition, re.DOTALL)
    if parts is None:
        raise InputError(f"{condition!r} is no condition, such as city=Paris or capacity>=6")
    column, sign, value = (part.strip() for part in parts.groups())
    if sign not in _ORDERS:
        wanted = pc.utf8_lower(pa.array([choice.strip() for choice in value.split("|")]))
        return np.asarray(pc.is_in(pc.utf8_lower(table.text(column)), wanted)) != (sign == "!=")
    (limit,) = as_numbers(pa.chunked_array([[value]]))
    if np.isnan(limit):
        raise InputError(f"{condition!r} compares with {value!r}, which is no number")
    return _ORDERS[sign](table.numbers(column, optional=True), limit)
