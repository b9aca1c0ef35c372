"""Counts the kernels of one `daga` primary step on Weeplaces, on the stand-in GPU of the tests.

Each of our kernels and each torch operator that computes is one launch. A launch's bytes are the
sizes of the tensors that it is given or returns, each once: a table counts whole though few rows
are read, and once though it is read and written.
"""

import argparse
import json
from contextlib import suppress
from unittest import mock

import pandas as pd

from daga_fast import Recommender
from daga_fast.training.step import Step
from tests.gpu.standin import Launch, stand_in_gpu

from .data import weeplaces


class _Counted(Exception):
    """Ends the training."""


def replayed_step(data, **settings) -> list[Launch]:
    """The launches of the first primary step that does nothing but replay its graph."""
    found, run_step = [], Step.__call__
    with stand_in_gpu(runs_triton=False) as device:

        def counted(step, batch):
            captured = device.captures
            with device.logging() as launches:
                loss = run_step(step, batch)
            if captured:
                found.extend(launches)
                raise _Counted
            return loss

        model = Recommender("daga", device="cuda", pretrain_epochs=0, epochs=1, **settings)
        with mock.patch.object(Step, "__call__", counted), suppress(_Counted):
            model.fit(data)
    if not found:
        raise RuntimeError("the primary step was never replayed as a graph")
    return found


def summary(launches: list[Launch]) -> dict:
    table = pd.DataFrame(launches)

    def totals(*keys: str) -> list[dict]:
        grouped = table.groupby(list(keys), sort=False)["bytes"].agg(launches="size", bytes="sum")
        return grouped.reset_index().to_dict("records")

    return {
        "launches": len(table),
        "bytes": int(table["bytes"].sum()),
        "by_kernel": sorted(totals("kernel"), key=lambda row: -row["launches"]),
        "by_site": totals("site", "kernel"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.launches", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    as_json = parser.parse_args().json
    name, data = weeplaces()
    counts = {**summary(replayed_step(data)), "data": name}
    if as_json:
        print(json.dumps(counts))
        return
    for rows in (counts["by_site"], counts["by_kernel"]):
        table = pd.DataFrame(rows)
        table["MB"] = (table.pop("bytes") / 1e6).round(2)
        print(table.to_string(index=False), end="\n\n")
    print(f"{counts['launches']} launches, {counts['bytes'] / 1e6:.0f} MB, on {name}")


if __name__ == "__main__":
    main()
