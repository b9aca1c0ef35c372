"""`groupim` and `agree` beside grouprec's on Mafengwo: the table of docs/rivals.md.

    pip install --no-deps grouprec==0.0.3
    python -m bench.rivals [MODEL ...] [--seeds 0 1 2] [--threads 1]

Both sides have their default settings, and one piece of code ranks both, with ties shared. Our time
is all of `fit`, validation and the report included. grouprec's is its `fit`, which only trains; it
also learns from the visits that we keep for validation. The exit status is 1 if a target is missed.
"""

import argparse
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from grouprec.datasets.consrec import load_consrec
from grouprec.models import AGREE, GroupIM

from daga_fast import Recommender
from daga_fast.data import Dataset, Groups, Index, load
from daga_fast.data.protocol import TEST
from daga_fast.evaluation.metrics import means, per_case
from daga_fast.evaluation.ranking import HeldOut
from daga_fast.models.scores import ComputedScores

THEIRS = {"groupim": GroupIM, "agree": AGREE}
METRICS = ["hr@10", "ndcg@10"]
TARGET = 10  # times as fast


class AsRanker:
    """A fitted grouprec model, as far as `HeldOut` needs one."""

    def __init__(self, model) -> None:
        self.model = model

    def scores(self, index: Index, groups: Groups) -> ComputedScores:
        users, items = (ids.names.astype(int) for ids in (index.user_ids, index.item_ids))

        def dense(rows: slice) -> torch.Tensor:
            teams = (users[groups.members[row]] for row in range(rows.start, rows.stop))
            return torch.from_numpy(np.stack([self.model.group_scores(t, items) for t in teams]))

        return ComputedScores(dense, len(groups), index.items)


def clocked(fit: Callable) -> tuple[object, dict[str, float]]:
    wall, cpu = time.perf_counter(), time.process_time()
    fitted = fit()
    return fitted, {"wall s": time.perf_counter() - wall, "CPU s": time.process_time() - cpu}


def race(name: str, seed: int, data: Dataset, their_data) -> list[dict]:
    ours, our_times = clocked(lambda: Recommender(name, device="cpu", seed=seed).fit(data))
    rival = THEIRS[name](their_data.groups, their_data.group_interactions, seed=seed)
    theirs, their_times = clocked(lambda: rival.fit(their_data.dataset))
    test = HeldOut(data, TEST, Index(data.known_before(TEST)))
    sides = {"daga_fast": (ours.model, our_times), "grouprec": (AsRanker(theirs), their_times)}
    return [
        {"model": name, "by": side, **times, **means(per_case(test.ranks(model, 10), (10,)))}
        for side, (model, times) in sides.items()
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(THEIRS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    data = load("mafengwo")
    their_data = load_consrec(Path(os.environ["DAGA_FAST_DATA"]) / "mafengwo")
    # Making a first optimizer imports much of torch, which neither side should pay for.
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])

    missed = False
    for name in args.models or THEIRS:
        runs = pd.DataFrame([r for seed in args.seeds for r in race(name, seed, data, their_data)])
        table = runs.groupby("by")[["wall s", "CPU s", *METRICS]].mean()
        ratios = table.loc["grouprec"] / table.loc["daga_fast"]
        print(name, table.round(3).to_string(), sep="\n")
        print(
            f"{ratios['wall s']:.1f}x by the clock, {ratios['CPU s']:.1f}x in CPU time\n",
            flush=True,
        )
        missed |= ratios["CPU s"] < TARGET or (ratios[METRICS] > 1).any()
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
