"""Tables that are in memory already: pandas, Arrow, polars, rows as dicts, or columns by name."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ...errors import InputError
from .table import Cells, Table, is_text
from .values import is_list, key, plain

SHORT = 32  # rows, below which Arrow's calls cost more than they save
_SIMPLE = (
    pa.types.is_integer,
    pa.types.is_floating,
    pa.types.is_timestamp,
    pa.types.is_date32,
    is_text,
)


def in_memory(source: Any, name: str) -> Table:
    if isinstance(source, pd.Series):
        source = source.to_frame()
    if isinstance(source, pd.DataFrame):
        return _of_pandas(source, name)
    if isinstance(source, list | tuple):
        return of_rows(source, name)
    if isinstance(source, Mapping):
        return _of_columns(source, name)
    if not is_arrow(source):
        raise InputError(
            f"{name} is of type {type(source).__name__}; give a file, a DataFrame or a list of rows"
        )
    # polars' own conversion gives the types that every release of Arrow takes.
    return of_arrow(source.to_arrow() if hasattr(source, "get_columns") else pa.table(source), name)


def is_arrow(source: object) -> bool:
    """Whether it is a table that Arrow can take in, as polars' is."""
    has_columns = hasattr(source, "schema") or hasattr(source, "columns")
    return hasattr(source, "__arrow_c_stream__") and has_columns


def of_arrow(data: pa.Table, name: str) -> Table:
    header = ["" if n.startswith("__index_level_") else n for n in data.column_names]
    return Table(name, header, [_arrow_cells(cells) for cells in data.columns])


def of_rows(rows: Sequence[Any], name: str) -> Table:
    for number, row in enumerate(rows, 1):
        if not isinstance(row, Mapping):
            raise InputError(f"{name}, row {number}: {repr(row)[:60]} is no dict of cells by name")
    header = list({column: None for row in rows for column in row})
    return Table(name, list(map(str, header)), [[row.get(c) for row in rows] for c in header])


def _of_columns(source: Mapping[Any, Any], name: str) -> Table:
    columns = [plain(cells) for cells in source.values()]
    if not all(map(is_list, columns)):
        raise InputError(f"{name} is a dict, but not of columns; rows go in a list")
    columns = [list(cells) for cells in columns]
    if len(set(map(len, columns))) > 1:
        raise InputError(f"the columns of {name} differ in length")
    return Table(name, list(map(str, source)), columns)


def _of_pandas(frame: pd.DataFrame, name: str) -> Table:
    """A named index is a column too."""
    header = list(map(str, frame.columns.tolist()))
    # One event is taken in one call, unless pandas would give its numbers one common type.
    if len(frame) == 1 and (row := frame.iloc[0]).dtype.kind == "O":
        columns = [[cell] for cell in row.tolist()]
    else:
        columns = [_pandas_cells(cells) for _, cells in frame.items()]
    for level, column in enumerate(frame.index.names):
        if column is not None and key(str(column)) not in map(key, header):
            header.append(str(column))
            columns.append(_pandas_cells(frame.index.get_level_values(level)))
    return Table(name, header, columns)


def _pandas_cells(cells: pd.Series | pd.Index) -> Cells:
    if len(cells) < SHORT:
        values = cells.array
        return [values[row] for row in range(len(values))]
    # Objects may mix numbers and text, or hold integers past 64 bits.
    if cells.dtype != object or pd.api.types.infer_dtype(cells) == "string":
        try:
            array = pa.array(cells, from_pandas=True)
        except (pa.ArrowException, TypeError, UnicodeError):
            return list(cells.array)
        if not isinstance(array.type, pa.ExtensionType):  # a period would be a bare number
            return _arrow_cells(pa.chunked_array([array]) if isinstance(array, pa.Array) else array)
    return list(cells.array)


def _arrow_cells(cells: pa.ChunkedArray) -> Cells:
    """Arrow's own for the types that its functions all take."""
    kind = cells.type
    if pa.types.is_dictionary(kind):
        if is_text(kind.value_type):
            return cells.cast(kind.value_type)
        return cells.to_pylist()
    if str(kind) == "string_view":
        return cells.cast(pa.large_string())
    if pa.types.is_float16(kind):
        return list(np.asarray(cells))
    return cells if any(test(kind) for test in _SIMPLE) else cells.to_pylist()
