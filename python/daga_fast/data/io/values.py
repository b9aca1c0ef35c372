"""What one value means, whether it stands in a file, a frame, a request or a filter."""

import ast
import csv
import enum
import functools
import math
import re
import unicodedata
import uuid
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from ...errors import InputError

NOT_GIVEN = frozenset(("", "na", "n/a", "#n/a", "nan", "<na>", "null", "\\n"))  # as labels

_INVISIBLE = re.compile(r"[\0\ufeff\u200b\u200e\u200f\u2060]")
_WHOLE = re.compile(r"(-?(?:0|[1-9][0-9]*))\.00?")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([,. ])[0-9]{3}(\1[0-9]{3})*")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_ROUNDED = re.compile(r"-?\d([.,]\d+)?[eE]\+\d\d")
_FORMULA_ERROR = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!|##+)")
_LITERAL = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|-?(?:0|[1-9]\d*+)(?:\.\d*+)?(?![\d.])"""
_PRINTED_LIST = re.compile(rf"\[\s*+(?:(?:{_LITERAL})[\s,]*+)*+\]")
# A number with each decimal mark. Its thousands may be set off by the other mark or by a space.
_NUMBERS = {
    mark: re.compile(
        rf"[-+]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{other} \u00a0\u202f'\u2019][0-9]{{3}})+)"
        rf"(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]{{1,4}})?"
    )
    for mark, other in ((".", ","), (",", "."))
}


@functools.lru_cache(maxsize=1024)
def key(name: str) -> str:
    """A column's name without its case and spacing."""
    return "_".join(label(str(name)).replace("\ufeff", "").replace("_", " ").split())


def label(value: str) -> str:
    """A word without its case and Unicode form, as contexts and filters compare it."""
    return value.lower() if value.isascii() else unicodedata.normalize("NFKC", value).casefold()


def sample(names: Iterable[object], count: int = 3) -> str:
    """The first few, quoted, for a message."""
    first = [repr(str(name)[:80]) for name, _ in zip(names, range(count + 1), strict=False)]
    return ", ".join(first[:count]) + (", ..." if len(first) > count else "")


def plain(value: Any) -> Any:
    """A value of torch, Arrow or an enum as Python's or NumPy's own."""
    if hasattr(value, "detach"):
        try:
            value = value.detach().cpu().numpy()
        except TypeError:
            raise InputError(f"a tensor of {value.dtype} cannot hold ids") from None
    if isinstance(value, np.ndarray) and not value.ndim:
        return value[()]
    if isinstance(value, enum.Enum):
        return value.value
    return value.as_py() if hasattr(value, "as_py") else value


def is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def spelling(value: Any) -> str:
    """Any value as trimmed text: "" if it is missing, 516 for 516.0, and a|b for a list."""
    if type(value) is str and value.isascii():
        return value.strip()
    if type(value) is int:
        return str(value)
    value = plain(value)
    if isinstance(value, str):
        # Lone surrogates, which JSON can carry, could never be saved.
        return value.encode(errors="backslashreplace").decode().strip()
    if value is None or value is pd.NA or value is pd.NaT:
        return ""
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float | np.floating | Decimal):
        if math.isnan(value):
            return ""
        whole = math.isfinite(value) and value == int(value) and not _lost_digits(value)
        return str(int(value) if whole else value)
    if isinstance(value, bytes):
        if value.isascii() and value.decode().isprintable():
            return value.decode().strip()
        return (
            str(uuid.UUID(bytes=value))
            if len(value) == 16
            else value.decode(errors="backslashreplace")
        )
    if is_list(value):
        return "|".join(filter(None, map(spelling, value)))
    return "" if isinstance(value, np.datetime64) and np.isnat(value) else str(value).strip()


def _lost_digits(value: object) -> bool:
    if not isinstance(value, float | np.floating):
        return False
    return abs(float(value)) >= 2.0 ** (np.finfo(type(value)).nmant + 1)


def id_key(name: str) -> str:
    """What two spellings of one id share: 1516, 1516.0 and 1,516; Unicode forms; a UUID's case."""
    if name.isascii():
        if name.isalnum():
            return name
        name = name.strip().strip("\0")
    else:
        name = _INVISIBLE.sub("", name).replace("\u00a0", " ").replace("\u202f", " ").strip()
        name = unicodedata.normalize("NFKC" if name.isdecimal() else "NFC", name)
    if name[-1:].isdigit():
        if whole := _WHOLE.fullmatch(name):
            return whole[1]
        if grouped := _GROUPED.fullmatch(name):
            return name.replace(grouped[1], "")
    return name.lower() if len(name) == 36 and _UUID.fullmatch(name) else name


def value_fault(value: object) -> str | None:
    """Why a value that is not text can be no id."""
    value = plain(value)
    if _lost_digits(value):
        return "has lost digits as a float"
    return "is not one id" if is_list(value) or isinstance(value, Mapping) else None


def cell_fault(value: object) -> str | None:
    """Why a table's cell can be no id."""
    if not isinstance(value, str):
        return None if type(value) is int else value_fault(value)
    if "+" in value and _ROUNDED.fullmatch(value.strip()):
        return "looks like an id that a spreadsheet rounded"
    if "#" in value and _FORMULA_ERROR.fullmatch(value.strip()):
        return "is a spreadsheet's error, not an id"
    return None


def listed(cell: object) -> list | None:
    """The entries of a list, or of one that Python, NumPy or JSON printed. None for any other."""
    if not isinstance(cell, str):
        return list(cell) if is_list(cell := plain(cell)) else None
    if "[" not in cell or not _PRINTED_LIST.fullmatch(cell.strip()):
        return None
    try:
        return [ast.literal_eval(entry) for entry in re.findall(_LITERAL, cell)]
    except (SyntaxError, ValueError):
        return None


def split_ids(cell: str) -> list[str]:
    """Ids between commas. One that holds a comma stands in double quotes, as in CSV."""
    line = cell.replace("\r", "").replace("\n", ",")
    try:
        cells = next(csv.reader([line], skipinitialspace=True), [])
    except csv.Error as error:
        raise InputError(f"{cell[:60]!r} is no list of ids ({error})") from error
    return [name.strip() for name in cells if name.strip()]


def parts(cell: str) -> list[str]:
    """The values of a cell that may hold several: a|b, a;b, "a, b" or a printed list."""
    if (entries := listed(cell)) is not None:
        return [spelling(entry) for entry in entries]
    if not readings(cell):
        for separator in "|;\n,":
            if separator in cell:
                return [part.strip() for part in cell.split(separator) if part.strip()]
    return [cell] if cell else []


def readings(cell: str) -> dict[str, Decimal]:
    """The number that a text spells, under each decimal mark that it can be read with."""
    cell = unicodedata.normalize("NFKC", cell) if cell.isdecimal() else cell.replace("\u2212", "-")
    return {
        mark: Decimal(re.sub(rf"[^-+eE0-9{mark}]", "", cell).replace(",", "."))
        for mark, pattern in _NUMBERS.items()
        if pattern.fullmatch(cell)
    }


def exact_number(cell: str) -> Decimal | None:
    """None if the text, taken alone, is no number or may be either of two, as 1,234."""
    found = readings(cell)
    if len(found) == 2 and "," in cell:
        return None
    return next(iter(found.values()), None)


def number(cell: str) -> float:
    """As `exact_number`, with NaN for none."""
    value = exact_number(cell)
    return math.nan if value is None else float(value)
