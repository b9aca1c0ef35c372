"""The `race` fixture times one contender; the summary sets ours beside the others."""

import time
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch._dynamo.exc import TorchDynamoException

from daga_fast import ops

from . import machine, peak, results, tables
from .device import DEVICE
from .rematch import Rematch
from .results import OURS, Timing

TIMINGS: list[Timing] = []
REMATCH = Rematch()
CANNOT_RUN = NotImplementedError, ImportError, torch.OutOfMemoryError, TorchDynamoException


def pytest_addoption(parser):
    parser.addoption("--sweep", action="store_true", help="every shape, rival and training run")
    parser.addoption("--results", type=Path, help="write, or update, this JSON Lines file")
    parser.addoption("--label", default="", help="names this run's conditions in the results")
    parser.addoption("--default-allocator", action="store_true", help="leave malloc untuned")


def pytest_configure(config):
    config.addinivalue_line("markers", "sweep: runs only with --sweep")
    if not config.getoption("--default-allocator"):
        machine.keep_freed_memory()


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


@pytest.fixture
def record():
    """record(work, shape, seconds), with `Timing`'s fields, for what a test has timed itself."""

    def add(work, shape, seconds, limit_ms=None, contender=OURS, **fields):
        ms = round(seconds * 1e3, 4)
        TIMINGS.append(Timing(work, shape, contender, ms, limit_ms=limit_ms, **fields))

    return add


@pytest.fixture
def race(benchmark, record):
    """race(work, shape, contender, run), with `Timing`'s fields. `multiply_adds` give a floor."""

    def timed(
        work, shape, contender, run, *, seconds=0.3, memory=True, multiply_adds=None, **fields
    ):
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
            if contender == OURS:
                raise
            pytest.skip(f"{contender} does not run here: {str(error)[:80]}")
        if memory:
            fields["mb"] = (megabytes := machine.peak_megabytes(synced)) and round(megabytes, 1)
        if multiply_adds and (rate := peak.multiply_adds_a_second(fields["precision"])):
            fields["floor_ms"] = round(multiply_adds / rate * 1e3, 5)
        started = time.perf_counter()
        synced()
        once = time.perf_counter() - started
        rounds = 1 if once > 3 else min(max(int(seconds / once), 3), 1000)
        benchmark.group = f"{work}, {shape}"
        benchmark.pedantic(synced, rounds=rounds, warmup_rounds=rounds // 4)
        ops.check_errors()
        if benchmark.stats:
            fields = {"contender": contender, "target": 2.0, **fields}
            record(work, shape, benchmark.stats["median"], **fields)
            REMATCH.enter(TIMINGS[-1], synced)

    return timed


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, config):
    if not TIMINGS:
        return
    name = ", ".join(filter(None, [machine.description(), config.getoption("--label")]))
    terminalreporter.section(f"ours against the rivals: {name}")
    terminalreporter.write_line(tables.console(results.races(TIMINGS)))
    if path := config.getoption("--results"):
        version, chosen = machine.version(), config.option.keyword or config.option.deselect
        whole_run = not chosen and all(Path(arg).is_dir() for arg in config.args)
        fresh = [replace(timing, machine=name, version=version) for timing in TIMINGS]
        results.merge(path, fresh, whole_run=whole_run)
