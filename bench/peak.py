"""The most multiply-adds that this chip can do in a second, which puts a floor under any time."""

import ctypes
import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import torch

from .device import ON_GPU

# For each multiprocessor and clock cycle, by compute capability, from NVIDIA's peak figures.
_GPU_MULTIPLY_ADDS = {
    "float32": {(8, 0): 64, (8, 6): 128, (8, 9): 128, (9, 0): 128, (12, 0): 128},
    "bfloat16": {(8, 0): 1024, (8, 6): 512, (8, 9): 512, (9, 0): 2048, (12, 0): 512},
}
_ROUNDS, _TRIES = 20_000_000, 10


@cache
def multiply_adds_a_second(precision: str) -> float | None:
    """Measured on a CPU, derived on a GPU; None for a GPU that is not in the table."""
    return _derived(precision) if ON_GPU else _measured(precision)


def _derived(precision: str) -> float | None:
    gpu = torch.cuda.get_device_properties()
    each_cycle = _GPU_MULTIPLY_ADDS[precision].get((gpu.major, gpu.minor))
    return each_cycle and each_cycle * gpu.multi_processor_count * gpu.clock_rate * 1e3


def _measured(precision: str) -> float:
    """The best of several runs of peak.cpp on each of torch's threads."""
    with tempfile.TemporaryDirectory() as folder:
        library, source = Path(folder, "peak.so"), Path(__file__).with_suffix(".cpp")
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", library], check=True)
        loop = getattr(ctypes.CDLL(str(library)), precision)
    loop.argtypes, loop.restype = [ctypes.c_long], ctypes.c_double
    threads, rates = torch.get_num_threads(), []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(_TRIES):
            started = time.perf_counter()
            rates.append(sum(pool.map(loop, [_ROUNDS] * threads)) / (time.perf_counter() - started))
    return max(rates)
