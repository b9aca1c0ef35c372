"""The CPU's backend."""

import importlib
import os

import torch

from .backend import Argument, Backend
from .faults import Fault


class CpuBackend(Backend):
    """The C++ kernels of one instruction set: by default the best that this CPU runs."""

    device = torch.device("cpu")

    def __init__(self, isa: str | None = None) -> None:
        available = self.instruction_sets()
        self.isa = isa or os.environ.get("DAGA_FAST_ISA") or available[-1]
        if self.isa not in available:
            raise ValueError(f"DAGA_FAST_ISA is {self.isa!r}; this CPU runs {', '.join(available)}")
        self.module = importlib.import_module(f"daga_fast._cpu_{self.isa}")
        self.lanes: int = self.module.LANES  # floats in a vector
        self.multiplies_bfloat16: bool = self.module.HAS_PAIRS

    @staticmethod
    def instruction_sets() -> list[str]:
        return importlib.import_module("daga_fast._cpu_baseline").instruction_sets()

    def choose[T](self, *, cpu: T, gpu: T) -> T:
        return cpu

    def describe(self, op: str) -> str:
        return f"C++ ({self.isa})"

    def declines(self, op: str, dtype: torch.dtype) -> str | None:
        if dtype not in (torch.float32, torch.bfloat16):
            return f"the CPU kernels take float32 and bfloat16, not {dtype}"
        return None

    def launch(self, kernel: str, /, **arguments: Argument) -> None:
        entry, stream, flag = getattr(self.module, kernel), 0, 0
        if fault := entry(self.device, torch.get_num_threads(), stream, flag, **arguments):
            raise Fault(fault).error()

    def check_faults(self) -> None:
        """`launch` raises them at once."""

    def native_bfloat16(self) -> bool:
        return self.multiplies_bfloat16

    @staticmethod
    def row_parts(rows: int, tasks_in_each: int = 1) -> int:
        """Into how many parts a kernel should cut its rows: enough to go round the threads, and
        few, as each part has its own sums."""
        threads = torch.get_num_threads()
        if tasks_in_each == 1:
            wanted = threads * min(rows // 4096 + 1, 4)
        else:
            wanted = -(-4 * threads // tasks_in_each)
        return max(1, min(rows // 48, wanted))
