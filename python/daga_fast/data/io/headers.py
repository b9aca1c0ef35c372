"""Which row of a file or a sheet is its header."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import InputError
from .table import Table, spellings
from .values import key, spelling

HEADER_LINES = 30  # how far down a header may stand


@dataclass(frozen=True)
class Wanted:
    """The columns that a table must have."""

    columns: Sequence[str]
    renames: Mapping[str, str]

    def named_in(self, names: Sequence[str]) -> bool:
        keys = set(map(key, names))
        return any(keys) and all(
            keys.intersection(spellings(c, self.renames)) for c in self.columns
        )

    def missing(self, name: str, start: str) -> InputError:
        if not start:
            return InputError(f"{name} is empty")
        if "\0" in start:
            return InputError(
                f"{name} is not UTF-8 text; name its encoding, as in --encoding utf-16-le"
            )
        columns = ", ".join(self.renames.get(column, column) for column in self.columns)
        return InputError(
            f"{name} has no header with the columns {columns}; it starts "
            f"{start.splitlines()[0][:80]!r}. Name your columns with --column, as in "
            "--column user=guest_id"
        )


def without_repeated_headers(table: Table, wanted: Wanted) -> Table:
    """Exports that were joined end to end repeat their header, perhaps in another order."""
    table.renames = wanted.renames
    if not len(table):
        return table
    names = {*map(key, table.header)}
    names |= {name for column in wanted.columns for name in spellings(column, wanted.renames)}
    names.discard("")
    cells = table.columns[table.require(wanted.columns[0]) if wanted.columns else 0]
    if isinstance(cells, list):
        suspects = [r for r, cell in enumerate(cells) if type(cell) is str and key(cell) in names]
    else:  # a first sieve, which only has to let every header through
        forms = {form for name in names for form in (name, name.replace("_", " "))}
        forms |= {name.lower() for name in table.header if name}
        trimmed = pc.utf8_lower(pc.utf8_trim(cells, '\ufeff "'))
        suspects = np.flatnonzero(pc.is_in(trimmed, pa.array(forms, pa.string()))).tolist()
    data = np.ones(len(table), bool)
    for row in suspects:
        found = [spelling(cells[row]).strip('\ufeff"') for cells in table.columns]
        if list(map(key, found)) == list(map(key, table.header)):
            data[row] = False
        elif len(wanted.columns) > 1 and wanted.named_in(found):
            raise InputError(
                f"{table.name}, {table.place(row)}: a second header, with other columns than the "
                "first; put the exports into one folder, as files of their own"
            )
    return table.filter(data)
