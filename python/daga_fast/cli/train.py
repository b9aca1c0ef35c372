"""`daga-fast train`"""

from argparse import Namespace

from ..recommender import Recommender
from ..training import distributed
from . import text
from .shared import Result, configuration, data_source


def run(args: Namespace) -> Result:
    settings, options = configuration(args)
    model = Recommender(**{**settings, "device": args.device, "progress": True})
    data = data_source(args.data, args)
    model.fit(
        data,
        out=args.out,
        resume=args.resume,
        overwrite=args.overwrite,
        start_from=args.start_from,
        **options,
    )
    distributed.leave()
    return model.report, text.report(model.report)
