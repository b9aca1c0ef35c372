import os
import subprocess
import sys
from pathlib import Path

import pytest


def test_every_triton_kernel_compiles_for_a_gpu():
    pytest.importorskip("triton")
    script = Path(__file__).with_name("compile_triton.py")
    environment = {**os.environ, "TRITON_INTERPRET": "0"}
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
