"""Every GPU check and timing: `python -m bench.gpu`, then `python -m bench.report` for the docs.

Further arguments, such as --sweep, go to the timings. They are merged into bench/results.jsonl.
"""

import os
import shutil
import subprocess
import sys

import torch

from .results import RESULTS, ROOT

PYTEST = [sys.executable, "-m", "pytest", "-q"]
# With torch's allocator, an access past a tensor's end lands in the same block and goes unseen.
UNCACHED = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}


def run(*command: str, **environment: str) -> bool:
    return subprocess.call(command, cwd=ROOT, env={**os.environ, **environment}) == 0


def main(timing_options: list[str]) -> int:
    if not torch.cuda.is_available():
        sys.exit("bench.gpu needs a GPU that torch can use")
    passed = {
        "check": run(sys.executable, "-m", "daga_fast", "check", "--device", "cuda"),
        "tests": run(*PYTEST, "tests"),
    }
    if sanitizer := shutil.which("compute-sanitizer"):
        # A graph cannot be captured without the allocator.
        files = "tests/ops/test_contract.py", "tests/ops/test_selfcheck.py"
        tests = [*PYTEST, *files, "-k", "cuda and (strides or bad_ or within_its_limit)"]
        for tool in ("memcheck", "racecheck"):
            passed[tool] = run(
                sanitizer, "--tool", tool, "--error-exitcode", "1", *tests, **UNCACHED
            )
    else:
        print("compute-sanitizer is not on PATH, so memcheck and racecheck are left out")
    passed["timings"] = run(*PYTEST, "bench", f"--results={RESULTS}", *timing_options)
    failed = [step for step, good in passed.items() if not good]
    print(f"failed: {', '.join(failed)}" if failed else f"passed: {', '.join(passed)}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
