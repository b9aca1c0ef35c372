"""A warm start against a cold run: python -m bench.warm DATA [--model NAME]

The earlier model is trained without some training events, as if a night had passed: the newest
tenth under a split by time, or else a random tenth. Both runs then have the same data and test.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from daga_fast import Recommender
from daga_fast.data import Dataset, load
from daga_fast.data.dataset import EVENT_TABLES
from daga_fast.data.protocol import TRAIN

NEW_SHARE = 0.1


def before_the_night(data: Dataset) -> Dataset:
    rng, tables = np.random.default_rng(0), {}
    for name in EVENT_TABLES:
        events = getattr(data, name)
        trained = events["split"] == TRAIN
        if data.protocol.holdout == "time" and "time" in events:
            new = events["time"] > events["time"][trained].quantile(1 - NEW_SHARE)
        else:
            new = rng.random(len(events)) < NEW_SHARE
        tables[name] = events[~(trained & new)].reset_index(drop=True)
    return replace(data, **tables)


def measured(model: Recommender, data: Dataset, **arguments: Any) -> dict[str, float]:
    started = time.process_time()
    model.fit(data, **arguments)
    seconds, report = time.process_time() - started, model.report
    metric = "rmse" if "rmse" in report["test"] else "ndcg@20"
    scores = {f"{split} {metric}": report[split].get(metric) for split in ("validation", "test")}
    return {**scores, "CPU seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--model")
    args = parser.parse_args()
    data = load(args.data)
    with tempfile.TemporaryDirectory() as folder:
        earlier = Recommender(args.model)
        rows = {"earlier": measured(earlier, before_the_night(data))}
        earlier.save(folder)
        rows["warm"] = measured(Recommender(args.model), data, start_from=folder)
    rows["cold"] = measured(Recommender(args.model), data)
    table = pd.DataFrame(rows).T
    table["share of cold"] = table["CPU seconds"] / rows["cold"]["CPU seconds"]
    print(f"{earlier.name} on {args.data}", table.round(4).to_string(), sep="\n")


if __name__ == "__main__":
    main()
