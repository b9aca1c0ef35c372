"""`daga-fast evaluate`"""

from argparse import Namespace

from ..recommender import Recommender
from ..runtime import find_device
from ..training import distributed
from . import text
from .shared import Result


def run(args: Namespace) -> Result:
    device = distributed.join(find_device(args.device))
    report = Recommender.load(args.folder, device).evaluate(args.data, args.k)
    distributed.leave()
    return report, text.report(report)
