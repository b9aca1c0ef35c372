"""What a timing was taken on, and how much memory a call takes there."""

import ctypes
import platform
import re
import subprocess
from pathlib import Path

import psutil
import torch

import daga_fast
from daga_fast.runtime import backend_of, buffers

from .device import DEVICE, ON_GPU
from .results import ROOT

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def description() -> str:
    if ON_GPU:
        return f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
    import cpuinfo

    cpu = cpuinfo.get_cpu_info()
    name = f"{cpu['brand_raw']} (family {cpu.get('family')}), {torch.get_num_threads()} threads"
    return f"{name}, {backend_of(DEVICE).isa}, torch {torch.__version__}"


def version() -> str:
    """The commit, or the package's version outside a clone."""
    command = ["git", "rev-parse", "--short", "HEAD"]
    commit = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip()
    return f"commit {commit}" if commit else f"version {daga_fast.__version__}"


def keep_freed_memory() -> None:
    """Plain PyTorch otherwise spends much of its time on page faults, which flatters us."""
    if _GLIBC:
        _GLIBC.mallopt(-4, 0)  # M_MMAP_MAX
        _GLIBC.mallopt(-1, 2**31 - 1)  # M_TRIM_THRESHOLD


def peak_megabytes(run) -> float | None:
    if ON_GPU:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        run()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    if not _GLIBC:
        run()
        return None
    buffers.release_idle()
    _GLIBC.malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = psutil.Process().memory_info().rss
    run()
    peak = re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())
    return max(int(peak[1]) * 1024 - before, 0) / 1e6
