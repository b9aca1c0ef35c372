"""Writing a file whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

PARTIAL = ".partial"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to. It takes the place of `path` if the block ends without an error."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    try:
        partial.touch()
        mode = partial.stat().st_mode
        yield partial
        partial.chmod(mode)  # some writers make a private file of their own
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def spreadsheet_safe(table: pa.Table) -> pa.Table:
    """With a quote mark before any text that a spreadsheet would run as a formula."""

    def escaped(cells: pa.Array) -> pa.Array:
        if not (pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)):
            return cells
        return pc.replace_substring_regex(cells, r"^([=+\-@\t\r])", r"'\1", max_replacements=1)

    names = escaped(pa.array(table.column_names)).to_pylist()
    return pa.table([escaped(cells) for cells in table.columns], names=names)
