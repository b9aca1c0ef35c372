"""Tables that a command writes for its user."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from ..errors import InputError
from .files import replacing, spreadsheet_safe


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
