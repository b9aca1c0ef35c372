"""Models that `daga-fast train` really trained, since what serving costs depends on the weights."""

import os
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

from daga_fast.data import generate

from .data import GENERATED, weeplaces_folder
from .device import DEVICE

DEFAULT, RATER = "the default model", "the default rating model"
RATINGS = 2000
_HOME = tempfile.TemporaryDirectory(prefix="daga_fast-bench-")


class Trained(NamedTuple):
    folder: Path  # shared by all benchmarks: one that changes the model must copy it
    seconds: float  # of the whole process


def _written(tables) -> Path:
    folder = Path(tempfile.mkdtemp(dir=_HOME.name))
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    return folder


@cache
def train(model: str) -> Trained:
    """`model` is a model's name or DEFAULT, on Weeplaces, or RATER, on generated ratings."""
    if model == RATER:
        data = _written(generate.ratings(RATINGS))
        options = ["--criteria", "food,price,noise", "--contexts", "occasion"]
    else:
        data = weeplaces_folder() or _written(generate.interactions(*GENERATED))
        options = [] if model == DEFAULT else ["--model", model]
    out = Path(_HOME.name, model)
    command = ["-m", "daga_fast", "train", data, "--device", DEVICE.type, "--out", out, *options]
    # On a GPU, the first run then compiles the kernels and checks them, as a first use does.
    caches = dict.fromkeys(["TRITON_CACHE_DIR", "XDG_CACHE_HOME"], _HOME.name)
    started = time.perf_counter()
    subprocess.run([sys.executable, *command], check=True, env={**os.environ, **caches})
    return Trained(out, time.perf_counter() - started)
