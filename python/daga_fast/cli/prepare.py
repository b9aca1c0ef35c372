"""`daga-fast prepare`"""

from argparse import Namespace
from pathlib import Path

from ..data import prepare as preparing
from ..errors import InputError
from ..storage.files import replacing
from . import text
from .shared import Result


def run(args: Namespace) -> Result:
    out = Path(args.out)
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} is not an empty folder; choose another")
    same = {
        name: getattr(args, name)
        for name in ("window", "friends", "where", "guest_separator", "time_format")
    }
    prepared = preparing.prepare(
        args.log, columns=dict(args.column), ignore_users=args.ignore_user, **same
    )
    out.mkdir(parents=True, exist_ok=True)
    for name, table in prepared.tables.items():
        with replacing(out / f"{name}.parquet") as partial:  # Parquet keeps every id as it is
            table.to_parquet(partial, index=False)
    return prepared.report, text.mapping(prepared.report)
