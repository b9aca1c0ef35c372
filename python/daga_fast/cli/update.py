"""`daga-fast update`"""

from argparse import Namespace

from ..errors import InputError
from ..recommender import Recommender
from . import text
from .shared import Result


def run(args: Namespace) -> Result:
    if not (args.add or args.remove_user):
        raise InputError("update needs --add or --remove-user")
    model = Recommender.load(args.folder)
    before = model.data
    if args.add:
        model.add(args.add)
    if args.remove_user:
        model.remove_users(args.remove_user)
    model.save(args.folder, overwrite=True)
    names = "group_items", "user_items", "group_ratings", "user_ratings"
    result = {
        "change_in_rows": {n: len(getattr(model.data, n)) - len(getattr(before, n)) for n in names}
    }
    return result, text.mapping(result)
