"""`daga-fast demo`"""

from argparse import Namespace

from ..data import generate
from ..recommender import Recommender
from . import text
from .shared import Result


def run(args: Namespace) -> Result:
    tables = generate.interactions(bookings=True)
    model = Recommender(device=args.device, progress=True, width=96, pretrain_epochs=15).fit(tables)
    members = tables["members"].query("group == 0")["user"].drop_duplicates().astype(str).tolist()
    items = model.recommend(members, 5)
    heading = f"\nFor users {', '.join(members)}:"
    shown = "\n".join([text.report(model.report), heading, text.recommendations(items)])
    return {**model.report, "members": members, **text.json_items(items)}, shown
