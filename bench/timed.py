"""The default model on timed logs: `python -m bench.timed [accuracy] [scale]`.

It rewrites the tables of those names in docs/accuracy.md and docs/scale.md.
"""

import sys
from functools import partial

import numpy as np

from daga_fast import Recommender
from daga_fast.data import generate, load

from .report import fill
from .scale import apart, live_costs, peak_gigabytes, timed
from .tables import markdown

SEEDS = (0, 1, 2)
METRIC = "ndcg@20"


def accuracy():
    data = load("gowalla-nyc")
    runs = [timed(lambda seed=seed: Recommender(seed=seed).fit(data)) for seed in SEEDS]
    details = runs[0][0].report["details"]["test"]
    rows = [["model", "live", "a day old", "`fit`, s"]]
    for name, live in details["baselines"].items():
        stale = details["day_old"]["baselines"][name]
        rows.append([f"`{name}`", f"{live[METRIC]:.3f}", f"{stale[METRIC]:.3f}", ""])
    reports = [model.report for model, _ in runs]
    columns = (
        [report["test"][METRIC] for report in reports],
        [report["details"]["test"]["day_old"][METRIC] for report in reports],
    )
    cells = [f"{np.mean(c):.4f} ± {np.std(c, ddof=1):.4f}" for c in columns]
    rows.append(["`daga-plus`", *cells, f"{np.mean([seconds for _, seconds in runs]):.0f}"])
    print(table := markdown(rows))
    fill("accuracy.md", "timed", table)


def one_size(times):
    """A generated log of `times` the events, users and places of Gowalla NYC."""
    log = generate.timed_log(7000 * times, 21_000 * times, outings=90_000 * times, days=600)
    data, loading = timed(partial(load, log))
    del log
    model, training = timed(lambda: Recommender("counts", evidence_steps=100).fit(data))
    return {
        "visits": f"{len(data.user_items) + len(data.group_items):,}",
        "load, s": f"{loading:.1f}",
        "`fit` of 100 steps, with its report, s": f"{training:.0f}",
        **{name: str(ms) for name, ms in live_costs(model, data).items()},
        "peak memory, GB": str(peak_gigabytes()),
    }


def scale():
    columns = {}
    for times in (1, 10, 100):
        columns[f"{times}x"] = apart(one_size, times)
        print(times, columns[f"{times}x"], flush=True)
        names = columns["1x"]
        rows = [["", *columns], *([name, *(c[name] for c in columns.values())] for name in names)]
        fill("scale.md", "timed", markdown(rows))


if __name__ == "__main__":
    for study in sys.argv[1:] or ("accuracy", "scale"):
        {"accuracy": accuracy, "scale": scale}[study]()
