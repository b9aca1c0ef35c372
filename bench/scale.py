"""How costs grow with the data: `python -m bench.scale [TIMES ...]`, where 100 is a million users,
two million items and 50 million interactions. Each measurement has a process of its own."""

import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from daga_fast import Recommender
from daga_fast.data import DataOptions, Index, generate, load
from daga_fast.models.daga.model import DagaModel
from daga_fast.models.daga.settings import DagaSettings
from daga_fast.models.phases import Job
from daga_fast.training.step import Step

from . import machine
from .report import fill

BRIEF = {"pretrain_epochs": 1, "epochs": 2, "max_steps": 10, "evidence_steps": 10}
GROUPS = 1000  # held out for validation, for the test, and asked for


def timed(run):
    started = time.perf_counter()
    return run(), time.perf_counter() - started


def live_costs(model, data):
    """The medians, in ms, of adding one visit and of the request that follows it."""
    rng, newest = np.random.default_rng(0), data.time_span[1]

    def add_and_ask(turn):
        row = {"user": rng.choice(data.users.names), "item": rng.choice(data.items.names)}
        if data.timed:
            row["time"] = pd.Timestamp(newest + turn + 1, unit="s")
        adding = timed(partial(model.add, {"user_items": pd.DataFrame([row])}))[1]
        return adding, timed(partial(model.recommend, [row["user"]]))[1]

    adding, asking = np.median(list(map(add_and_ask, range(200))), 0) * 1000
    return {"`add` of one event, ms": round(adding, 2), "the next request, ms": round(asking, 1)}


def write(folder, times):
    for name, table in generate.interactions(
        10_000 * times, 20_000 * times, 20_000 * times, 46
    ).items():
        table.to_parquet(folder / f"{name}.parquet")


def read(folder, times):
    return load(folder, DataOptions(held_out=[GROUPS / (20_000 * times)] * 2))


def steps(folder, times):
    data, result = read(folder, times), {}
    for name, sampled in (("sampled", "auto"), ("exact", 0)):
        model = DagaModel(data, DagaSettings(sampled_items=sampled, max_steps=7))
        phase = model.phases(Job(Index(data.up_to(0)), None))[-1]
        step = Step(phase.loss, phase.optimizers())
        seconds = [
            timed(lambda b=b, step=step: step(b))[1]
            for b in phase.batches(np.random.default_rng(0))
        ]
        result[f"{name} step, ms"] = round(np.median(seconds[2:]) * 1000)
        del model, phase, step
    return result


def peak_gigabytes():
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9, 1)


def counts_alone(folder, times):
    Recommender("counts", evidence_steps=BRIEF["evidence_steps"]).fit(read(folder, times))
    return {"peak memory without DAGA, GB": peak_gigabytes()}


def whole(folder, times):
    """The default model with DAGA, trained briefly and saved."""
    data, loading = timed(lambda: read(folder, times))
    model = Recommender("daga-plus", **BRIEF).fit(data, out=folder / "model")
    rosters = [data.users.names[data.members[group]] for group in range(GROUPS)]
    model.recommend(rosters[0])  # builds the index
    return {
        "interactions": len(data.user_items) + len(data.group_items),
        "items": len(data.items),
        "load, s": round(loading, 1),
        f"recommend to {GROUPS} groups, s": round(
            timed(lambda: model.recommend_many(rosters))[1], 2
        ),
        f"evaluate {2 * GROUPS} groups, s": round(timed(model.evaluate)[1], 1),
        **live_costs(model, data),
        "peak memory, GB": peak_gigabytes(),
    }


def extremes():
    """A user in 100,000 groups, an item in every history, a 100,000-item history and a
    50,000-member group, all in one data set."""
    tables, many = generate.interactions(60_000, 100_000, 100_000, 10), np.arange(100_000)
    extra = {
        "members": [{"group": many, "user": 0}, {"group": 0, "user": many[:50_000]}],
        "user_items": [{"user": many[:60_000], "item": 0}, {"user": 1, "item": many}],
    }
    for name, rows in extra.items():
        tables[name] = pd.concat([tables[name], *map(pd.DataFrame, rows)])
    model, seconds = timed(
        lambda: Recommender("daga-plus", **BRIEF).fit(tables, held_out=[0.01] * 2)
    )
    model.recommend([2])
    asks = {
        "the user in every group": [0],
        "the long history": [1],
        "50,000 members": many[:50_000],
    }
    lines = [f"| a brief `fit` | {seconds:.0f} s |"]
    for name, members in asks.items():
        seconds = timed(lambda m=members: model.recommend(m))[1]
        lines.append(f"| `recommend` for {name} | {seconds * 1000:.0f} ms |")
    return "\n".join(["| work | time |", "|---|--:|", *lines])


def apart(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def main():
    columns = {}
    for times in map(int, sys.argv[1:] or (1, 10, 100)):
        with tempfile.TemporaryDirectory() as name:
            apart(write, Path(name), times)
            columns[f"{times}x"] = {}
            for measure in (whole, counts_alone, steps):
                columns[f"{times}x"] |= apart(measure, Path(name), times)
        print(times, columns[f"{times}x"], flush=True)
    rows = [["", *columns], ["---", *["--:"] * len(columns)]]
    rows += [[name, *(f"{c[name]:,}" for c in columns.values())] for name in columns[f"{times}x"]]
    fill("scale.md", "scale", "\n".join(f"| {' | '.join(row)} |" for row in rows))
    fill("scale.md", "extremes", table := apart(extremes))
    fill("scale.md", "machine", f"Measured on {machine.description()}, at {machine.version()}.")
    print(table)


if __name__ == "__main__":
    main()
