"""Many groups at once: a file of requests in, a streamed file of recommendations out."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from ..errors import InputError
from ..storage.files import replacing, spreadsheet_safe


def rows_of(
    names: list[str], scores: np.ndarray, items: np.ndarray, ids: pa.Array, notes: dict[int, str]
) -> tuple[pa.Table, pa.Array]:
    """One row for each recommendation, and one with no item for a group that gets none. Also
    returns each row's item number."""
    listed = items >= 0
    listed[:, 0] = True
    group, rank = np.nonzero(listed)
    missing = items[listed] < 0
    numbers = pa.array(items[listed], mask=missing)
    remarks = [
        notes.get(i, "" if items[i, 0] >= 0 else "no item remains") for i in range(len(names))
    ]
    columns = {
        "group": pa.array(names, pa.string()).take(group),
        "rank": pa.array(rank + 1, mask=missing),
        "item": ids.take(numbers),
        "score": pa.array(scores[listed], mask=missing),
        "note": pa.array(remarks, pa.string()).take(group),
    }
    return pa.table(columns), numbers


def write(chunks: Iterable[pa.Table], path: Path) -> None:
    """As Parquet, or as CSV or TSV that a spreadsheet can open safely."""
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".tsv", ".parquet"):
        raise InputError(f"{path} must end in .csv, .tsv or .parquet")
    chunks = iter(chunks)
    if suffix != ".parquet":
        chunks = map(spreadsheet_safe, chunks)
    first = next(chunks)
    options = pyarrow.csv.WriteOptions(delimiter="\t" if suffix == ".tsv" else ",")
    with replacing(path) as partial:
        if suffix == ".parquet":
            writer = pyarrow.parquet.ParquetWriter(partial, first.schema)
        else:
            writer = pyarrow.csv.CSVWriter(str(partial), first.schema, write_options=options)
        with writer:
            writer.write_table(first)
            for chunk in chunks:
                writer.write_table(chunk)
