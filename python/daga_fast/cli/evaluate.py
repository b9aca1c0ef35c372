"""`daga-fast evaluate`"""

from argparse import Namespace

from ..recommender import Recommender
from ..runtime import find_device
from ..training import distributed
from . import text
from .shared import Result, data_source


def run(args: Namespace) -> Result:
    device = distributed.join(find_device(args.device))
    data = data_source(args.data, args) if args.data or args.table else None
    report = Recommender.load(args.folder, device).evaluate(
        data, args.k, per_group=args.per_group, run=args.run, qrels=args.qrels
    )
    distributed.leave()
    return report, text.report(report)
