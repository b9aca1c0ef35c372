"""`daga-fast compare`"""

import itertools
from argparse import Namespace
from pathlib import Path

import pandas as pd

from .. import comparison
from ..errors import InputError
from ..training import distributed
from . import text
from .shared import Result, configuration, data_source


def run(args: Namespace) -> Result:
    from ..storage import plots

    fresh = (Path(f"compare{n or ''}.png") for n in itertools.count())
    plot = Path(args.plot) if args.plot else next(path for path in fresh if not path.exists())
    if not plot.parent.is_dir():
        raise InputError(f"{plot.parent} is not a folder")
    settings, options = configuration(args)
    common = {
        "device": args.device,
        "progress": True,
        "new_items_only": settings.pop("new_items_only", False),
    }
    table = comparison.compare(
        data_source(args.data, args),
        args.models,
        args.seeds,
        settings=settings,
        options=options,
        **common,
    )
    metrics = text.headline(
        [c for c in table.columns[1:] if c != "seconds" and not c.endswith(" sd")]
    )
    distributed.on_first(lambda: plots.comparison(table, metrics[:4], plot))
    distributed.leave()
    cells = {
        m: table[m].map("{:.4f}".format) + table[f"{m} sd"].map(" ± {:.4f}".format) for m in metrics
    }
    shown = pd.DataFrame(
        {"model": table["model"], **cells, "seconds": table["seconds"].round().astype(int)}
    )
    summary = f"Test metrics, mean ± sd over seeds {args.seeds}; plot in {plot}"
    return {
        "results": table.to_dict("records"),
        "plot": str(plot),
    }, f"{text.table(shown, index=False)}\n{summary}"
