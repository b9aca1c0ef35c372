"""`daga-fast update`"""

from argparse import Namespace
from pathlib import Path

from ..data.dataset import EVENT_TABLES
from ..data.ids import id_list, sample
from ..errors import InputError
from ..recommender import Recommender
from ..storage import trained
from . import text
from .shared import Result, data_source


def run(args: Namespace) -> Result:
    path, readmitted = Path(args.folder), id_list(args.readmit_user)
    added = data_source(args.add, args) if args.add or args.table else None
    if not (added or args.remove_user or readmitted):
        raise InputError("update needs --add, --table, --remove-user or --readmit-user")
    if both := set(readmitted).intersection(id_list(args.remove_user)):
        raise InputError(f"{sample(both)} cannot be both removed and readmitted")
    with trained.changing(path):
        if readmitted:
            trained.readmit(path, readmitted)
        model = Recommender.load(path)
        before = _rows(model)
        if added:
            model.add(added)
        if args.remove_user:
            model.remove_users(args.remove_user)
        model.save(path, overwrite=True)
    result = {"change_in_rows": {name: rows - before[name] for name, rows in _rows(model).items()}}
    return result, text.mapping(result)


def _rows(model: Recommender) -> dict[str, int]:
    return {name: len(getattr(model.data, name)) for name in EVENT_TABLES}
