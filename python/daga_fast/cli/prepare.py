"""`daga-fast prepare`"""

from argparse import Namespace
from pathlib import Path

from ..data.io.folders import check_empty
from ..data.prepare import prepare
from . import text
from .shared import Result, by_name


def run(args: Namespace) -> Result:
    check_empty(Path(args.out))
    prepared = prepare(
        args.log,
        columns=by_name("--column", args.column),
        window=args.window,
        friends=args.friends,
        where=args.where,
        guest_separator=args.guest_separator,
        ignore_users=args.ignore_user,
        time_format=args.time_format,
        contexts=args.contexts or (),
        encoding=args.encoding,
    )
    prepared.write(args.out)
    counts = {name: value for name, value in prepared.report.items() if name != "notes"}
    notes = [f"Note: {note}." for note in prepared.report.get("notes", [])]
    return prepared.report, "\n".join([text.mapping(counts), *notes])
