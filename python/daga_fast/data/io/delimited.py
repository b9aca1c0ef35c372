"""Text with commas, semicolons, tabs or bars. Arrow's parser reads the header and the rows."""

import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ...errors import InputError
from .headers import HEADER_LINES, Wanted
from .table import Table

_DELIMITERS = ",;\t|"
_LINE_END = re.compile(rb"\r\n?|\n")
_HEADER_BYTES = 1 << 16
_ROW_BYTES = 1 << 26  # the longest row


@dataclass
class _Header:
    line: int
    start: int  # in bytes
    delimiter: str
    names: list[str]


def read_delimited(content: bytes, name: str, wanted: Wanted) -> Table:
    """`content` is UTF-8."""
    if not content.endswith(b"\n"):
        content += b"\n"
    header = _find_header(content, name, wanted)
    ragged: list[pyarrow.csv.InvalidRow] = []
    blank: list[int] = []  # the numbers of short rows that hold nothing, from 1 at the header

    def skip(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(header.delimiter + ' \t"\x1a\ufeff'):
            ragged.extend([] if ragged else [row])
        else:
            blank.append(row.number)
        return "skip"

    body = pa.py_buffer(content)[header.start :]
    columns = _parse(body, header.delimiter, len(header.names), skip).columns
    has_quotes = b'"' in content
    if has_quotes and (ragged or any(_holds(cells, r"[\r\n]") for cells in columns)):
        _check_quotes(content, header, name)

    def line(row: int, skipped: int) -> int:
        """Where a row starts. The header is row 0."""
        breaks = (pc.count_substring_regex(cells[:row], r"\r\n?|\n") for cells in columns)
        return header.line + row + skipped + sum(pc.sum(count).as_py() or 0 for count in breaks)

    if ragged:
        skipped = sum(number < ragged[0].number for number in blank)
        raise InputError(
            f"{name}, line {line(ragged[0].number - 1 - skipped, skipped)}: "
            f"{ragged[0].actual_columns} cells, but the header has {len(header.names)}"
        )

    def place(row: int) -> str:
        rows_before = np.array(blank) - 1 - np.arange(len(blank))
        return f"line {line(row + 1, int((rows_before <= row + 1).sum()))}"

    rows = [_unquoted(cells[1:]) if has_quotes else cells[1:] for cells in columns]
    return Table(name, header.names, rows, place)


def _parse(text: pa.Buffer, delimiter: str, width: int, on_ragged: Callable) -> pa.Table:
    """Every row as text, the header included. `width` is at least the number of columns."""
    return pyarrow.csv.read_csv(
        pa.BufferReader(text),
        # On one thread the parser can number its rows.
        pyarrow.csv.ReadOptions(
            use_threads=False, block_size=_ROW_BYTES, autogenerate_column_names=True
        ),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=on_ragged,
        ),
        pyarrow.csv.ConvertOptions(
            column_types={f"f{i}": pa.string() for i in range(width)}, check_utf8=False
        ),
    )


def _find_header(content: bytes, name: str, wanted: Wanted) -> _Header:
    """The first line that names the wanted columns, under the delimiter that gives the most."""
    ends = itertools.islice(_LINE_END.finditer(content), HEADER_LINES)
    starts = [0, *(end.end() for end in ends)]
    for line, (start, end) in enumerate(itertools.pairwise(starts), 1):
        if not content[start:end].strip():
            continue
        # A quoted name may run over several lines.
        stop = end if content.count(b'"', start, end) % 2 == 0 else starts[-1]
        head, found = content[start:stop], []
        for delimiter in _DELIMITERS if len(head) < _HEADER_BYTES else ():
            if delimiter == "," or delimiter.encode() in head:
                width = head.count(delimiter.encode()) + 1
                try:
                    rows = _parse(pa.py_buffer(head), delimiter, width, lambda _: "skip")
                except pa.ArrowInvalid:
                    continue
                names = [_unquoted(cells[:1]).to_pylist() for cells in rows.columns]
                found.append(_Header(line, start, delimiter, ["".join(n).strip() for n in names]))
        if headers := [header for header in found if wanted.named_in(header.names)]:
            return max(headers, key=lambda header: len(header.names))
    raise wanted.missing(name, content[:_HEADER_BYTES].decode(errors="ignore").strip())


def _holds(cells: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


def _unquoted(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Quotes after a space, as in `a, "b"`, and a spreadsheet's ="007", are no part of a value."""
    quoted = r'^(?:[ \x{feff}]+|=)"([^"]*)" *$'
    return pc.replace_substring_regex(cells, quoted, r"\1") if _holds(cells, quoted) else cells


def _check_quotes(content: bytes, header: _Header, name: str) -> None:
    """An open quote swallows the rows after it, up to the next quote, and Arrow lets it pass."""
    edge = re.escape(header.delimiter).encode() + rb"\r\n"
    quoted = re.compile(rb'(?<![^%b])"(?:[^"]++|"")*+(" *(?=[%b]))?' % (edge, edge))
    for cell in quoted.finditer(content, header.start):
        if cell[1] is None and _LINE_END.search(cell[0]):
            line = len(_LINE_END.findall(content, 0, cell.start())) + 1
            raise InputError(f"{name}, line {line}: a quote is not closed")
