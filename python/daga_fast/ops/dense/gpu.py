"""`dense_block` on a GPU, where torch's own kernels run every width."""

from typing import Any

from . import cpu

MAX_WIDTH = 0
KERNELS: Any = cpu.KERNELS
