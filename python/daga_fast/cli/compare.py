"""`daga-fast compare`"""

import itertools
from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd

from .. import comparison
from ..errors import InputError
from ..evaluation.ranking import SELECTION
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
    tested = list(itertools.takewhile(lambda column: column != "seconds", table.columns[1:]))
    metrics = text.headline(tested)
    distributed.on_first(lambda: plots.comparison(table, metrics[:4], plot))
    distributed.leave()
    results = table.astype(object).where(table.notna(), None).to_dict("records")
    lines = [
        text.table(_test(table, metrics), index=False),
        f"Test metrics, mean ± sd over seeds {args.seeds}; plot in {plot}",
        "",
        text.table(_choice(table, "rmse" if "rmse" in tested else SELECTION), index=False),
        "Differences are from the first model, on the same cases. Validation picks the winner.",
    ]
    return {"results": results, "plot": str(plot)}, "\n".join(lines)


def _test(table: pd.DataFrame, metrics: list[str]) -> pd.DataFrame:
    cells = {
        m: table[m].map("{:.4f}".format) + table[f"{m} sd"].map(" ± {:.4f}".format) for m in metrics
    }
    return pd.DataFrame(
        {"model": table["model"], **cells, "seconds": table["seconds"].round().astype(int)}
    )


def _choice(table: pd.DataFrame, metric: str) -> pd.DataFrame:
    def signed(column: str) -> pd.Series:
        values = table.get(f"{metric} {column}", pd.Series(index=table.index, dtype=float))
        return values.map("{:+.4f}".format)

    has_lists = not table["chosen"].all()
    verdicts = np.select([table["winner"], table["chosen"] & has_lists], ["winner", "chosen"], "")
    return pd.DataFrame(
        {
            "model": table["model"],
            f"validation {metric}": table.get(f"validation {metric}", np.nan),
            f"test {metric}": table[metric],
            "difference": signed("difference"),
            "95% interval": signed("difference low") + " to " + signed("difference high"),
            "": verdicts,
        }
    )
