"""The `race` fixture times one contender; the summary sets ours beside the others."""

import ctypes
import json
import platform
import re
import time
from pathlib import Path

import psutil
import pytest
import torch
from torch._dynamo.exc import TorchDynamoException

from daga_fast import ops
from daga_fast.runtime import CpuBackend
from daga_fast.runtime import buffers as _buffers

from . import report
from .rematch import Rematch

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
RECORDS: list[dict] = []
REMATCH = Rematch()
CANNOT_RUN = NotImplementedError, ImportError, torch.OutOfMemoryError, TorchDynamoException


def pytest_addoption(parser):
    parser.addoption("--sweep", action="store_true", help="every shape, not only the paper's")
    parser.addoption("--results", type=Path, help="write, or update, this JSON Lines file")
    parser.addoption("--label", default="", help="names this run's conditions in the results")
    parser.addoption("--default-allocator", action="store_true", help="leave malloc untuned")


def pytest_configure(config):
    config.addinivalue_line("markers", "sweep: runs only with --sweep")
    if GLIBC and not config.getoption("--default-allocator"):
        # Plain PyTorch otherwise spends much of its time on page faults, which flatters us.
        GLIBC.mallopt(-4, 0)  # M_MMAP_MAX
        GLIBC.mallopt(-1, 2**31 - 1)  # M_TRIM_THRESHOLD


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--sweep"):
        items[:] = [item for item in items if not item.get_closest_marker("sweep")]


@pytest.fixture(autouse=True)
def _fresh():
    torch.manual_seed(0)


@pytest.fixture(autouse=True, scope="module")
def _last_rematch():
    yield
    REMATCH.finish()


def _peak_megabytes(run):
    if DEVICE.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        run()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    if not GLIBC:
        return None
    _buffers.release_idle()
    GLIBC.malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = psutil.Process().memory_info().rss
    run()
    peak = re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())
    return max(int(peak[1]) * 1024 - before, 0) / 1e6


@pytest.fixture
def record(request):
    def add(work, shape, seconds, limit_ms=None, contender="ours", megabytes=None, target=None):
        RECORDS.append(
            {
                "work": work,
                "shape": shape,
                "device": DEVICE.type,
                "label": request.config.getoption("--label"),
                "contender": contender,
                "ms": round(seconds * 1e3, 4),
                "mb": megabytes and round(megabytes, 1),
                "target": target,
                "limit_ms": limit_ms,
            }
        )

    return add


@pytest.fixture
def race(benchmark, record):
    """race(work, shape, contender, run). "ours" and "floor" are special contenders."""

    def timed(work, shape, contender, run, *, target=2.0, limit_ms=None, seconds=0.5, memory=True):
        def synced():
            run()
            if DEVICE.type == "cuda":
                torch.cuda.synchronize()

        if REMATCH.race != (work, shape):
            REMATCH.finish()
            REMATCH.race = work, shape
            torch.compiler.reset()
        try:
            synced()
        except CANNOT_RUN as error:
            if contender == "ours":
                raise
            pytest.skip(f"{contender} does not run here: {str(error)[:80]}")
        started = time.perf_counter()
        megabytes = _peak_megabytes(synced) if memory else synced()
        if (once := time.perf_counter() - started) < 1:  # measuring memory slows a short run
            started = time.perf_counter()
            synced()
            once = time.perf_counter() - started
        rounds = 1 if once > 3 else min(max(int(seconds / once), 3), 1000)
        benchmark.group = f"{work}, {shape}"
        benchmark.pedantic(synced, rounds=rounds, warmup_rounds=rounds // 4)
        ops.check_errors()
        if benchmark.stats:
            record(work, shape, benchmark.stats["median"], limit_ms, contender, megabytes, target)
            REMATCH.enter(RECORDS[-1], synced)

    return timed


def _machine():
    if DEVICE.type == "cuda":
        return f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
    import cpuinfo

    cpu = cpuinfo.get_cpu_info()
    name = f"{cpu['brand_raw']} (family {cpu.get('family')}), {torch.get_num_threads()} threads"
    return f"{name}, {CpuBackend().isa}, torch {torch.__version__}"


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, config):
    if not RECORDS:
        return
    machine = _machine()
    terminalreporter.section(f"ours against the rivals: {machine}")
    terminalreporter.write_line(report.console(RECORDS))
    if path := config.getoption("--results"):
        fresh = {report.race_of(one) for one in RECORDS}
        kept = (
            [r for r in report.read(path) if report.race_of(r) not in fresh]
            if path.exists()
            else []
        )
        records = kept + [{**one, "machine": machine} for one in RECORDS]
        path.write_text("".join(json.dumps(one) + "\n" for one in records))
