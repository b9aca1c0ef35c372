"""The parts of bench/ that only a GPU machine would otherwise run, and its verdicts."""

import gc
import shutil
import subprocess

import pytest
import torch

from bench import gpu as gpu_bench
from bench import launches, report, tables
from bench.device import graphed
from bench.results import OURS, PRODUCTS, Timing, merge, races, read

from ..support import town


def test_a_graphed_contender_keeps_its_tensors(gpu):
    total = torch.zeros((), device=gpu)

    def contender():
        x = torch.ones(4, device=gpu)
        return graphed(lambda: total.copy_(x.sum()))

    replay = contender()
    gc.collect()
    torch.full((4,), 7.0, device=gpu)  # on a GPU, this would take the place of a freed x
    total.zero_()
    replay()
    assert total.item() == 4


def test_bench_gpu_runs_every_test_and_sanitizes_without_the_allocator(gpu, monkeypatch):
    calls = []
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(subprocess, "call", lambda words, cwd, env: calls.append((words, env)) or 0)
    assert gpu_bench.main([]) == 0
    uncached = {
        "PYTORCH_NO_CUDA_MEMORY_CACHING" in env for words, env in calls if "memcheck" in words
    }
    assert uncached == {True}
    for folder in ("tests", "bench"):
        ((words, env),) = [call for call in calls if folder in call[0]]
        assert "-k" not in words
        assert "PYTORCH_NO_CUDA_MEMORY_CACHING" not in env


@pytest.mark.skipif(torch.cuda.is_available(), reason="it counts on the stand-in")
def test_the_launches_of_a_step_are_counted_by_kernel_and_site():
    counts = launches.summary(launches.replayed_step(town(), width=16, factors=2, heads=2))
    for rows in (counts["by_kernel"], counts["by_site"]):
        assert sum(row["launches"] for row in rows) == counts["launches"]
        assert sum(row["bytes"] for row in rows) == counts["bytes"] > 0
    assert {"CUDA", "Triton"} <= {row["kernel"].split()[0] for row in counts["by_kernel"]}


def timing(contender, ms, work="op", machine="here", **fields):
    return Timing(work, "shape", contender, ms, target=2.0, machine=machine, **fields)


def test_each_side_counts_at_its_best_precision():
    (race,) = races(
        [
            timing(OURS, 31, precision="bfloat16"),
            timing(OURS, 53, precision="float32"),
            timing("SDPA", 333, precision="bfloat16"),
            timing("SDPA", 124, precision="float32"),
        ]
    )
    assert (race.ratio, race.rivals[0].precision) == (4, "float32")


def test_a_miss_is_neither_rounded_up_nor_excused_by_a_floor():
    (race,) = races([timing(OURS, 100, floor_ms=99), timing(PRODUCTS, 120), timing("eager", 199.9)])
    row = tables.against_rivals([race], with_shape=False).splitlines()[-1]
    assert row == "| op | 100 ms | 200 ms | 1.99x | 2x: **missed** | 99 ms |"


def test_the_first_table_is_sorted():
    timings = [timing(OURS, 1, work, headline=True) for work in "abc"]
    timings += [timing("eager", ms, work) for work, ms in zip("abc", (2, 5, 3), strict=True)]
    rows = report.sections(timings)["headlines"].splitlines()[2:5]
    assert [row.split()[1] for row in rows] == ["b", "c", "a"]


def test_a_whole_run_replaces_its_machines_rows_and_no_others(tmp_path):
    path = tmp_path / "results.jsonl"
    elsewhere, first, second = timing(OURS, 1, machine="there"), *(timing(OURS, 2, w) for w in "ab")
    merge(path, [elsewhere, first], whole_run=True)
    merge(path, [second], whole_run=False)
    assert read(path) == [elsewhere, first, second]
    merge(path, [second], whole_run=True)
    assert read(path) == [elsewhere, second]
