"""The data that the benchmarks run on."""

import os
from functools import cache
from pathlib import Path

from daga_fast.data import generate, load

GENERATED = 8643, 25_081, 20_000, 55  # users, items, groups and history, like Weeplaces


def weeplaces_folder():
    folder = Path(os.environ.get("DAGA_FAST_DATA", "."), "weeplaces")
    return folder if folder.is_dir() else None


@cache
def weeplaces():
    """The real set from $DAGA_FAST_DATA if it is there, else generated data of its size."""
    if folder := weeplaces_folder():
        return "Weeplaces", load(folder)
    return "generated visits", load(generate.interactions(*GENERATED))
