"""Every GPU check and timing: `python -m bench.gpu`, then `python -m bench.report` for the docs.

Further arguments, such as --sweep, go to the timings. They are merged into bench/results.jsonl.
"""

import shutil
import subprocess
import sys

import torch

from .report import RESULTS, ROOT

PYTEST = [sys.executable, "-m", "pytest", "-q"]


def main() -> int:
    if not torch.cuda.is_available():
        sys.exit("bench.gpu needs a GPU that torch can use")
    steps = {"tests": [*PYTEST, "tests", "-k", "cuda"]}
    if sanitizer := shutil.which("compute-sanitizer"):
        checked = [*PYTEST, "tests/ops/test_contract.py", "-k", "cuda and (strides or bad_)"]
        for tool in ("memcheck", "racecheck"):
            steps[tool] = [sanitizer, "--tool", tool, "--error-exitcode", "1", *checked]
    else:
        print("compute-sanitizer is not on PATH, so memcheck and racecheck are left out")
    # Each compiled rival costs seconds, so one precision has to do.
    steps["timings"] = [
        *PYTEST,
        "bench",
        "-k",
        "not float32",
        f"--results={RESULTS}",
        *sys.argv[1:],
    ]
    failed = [name for name, command in steps.items() if subprocess.call(command, cwd=ROOT)]
    print(f"failed: {', '.join(failed)}" if failed else f"passed: {', '.join(steps)}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
