"""Output buffers whose memory is used again.

The C allocator hands large blocks back to the system, and touching fresh pages then costs more
than the kernels that fill them. Large CPU outputs therefore borrow a block from a small pool; it
returns there when the last tensor on it dies.
"""

import math
import weakref
from collections import deque
from collections.abc import Sequence
from threading import Lock
from typing import overload

import numpy as np
import torch
from torch import Tensor

from .torch_private import ORDINARY

SMALLEST_BYTES = 512 << 10
IDLE_BYTES = 256 << 20

_idle: list[np.ndarray] = []  # oldest first
_lock = Lock()
# Finalisers can run inside the lock, so they only append here.
_returned: deque[np.ndarray] = deque()


def _shelve() -> None:
    while _returned:
        _idle.append(_returned.popleft())
    total = sum(map(len, _idle))
    while total > IDLE_BYTES:
        total -= len(_idle.pop(0))


def _give_back(block: np.ndarray) -> None:
    _returned.append(block)
    if _lock.acquire(blocking=False):
        try:
            _shelve()
        finally:
            _lock.release()


def _borrow(size: int) -> np.ndarray:
    with _lock:
        for i in range(len(_idle) - 1, -1, -1):
            if size <= len(_idle[i]) <= size * 1.5:
                return _idle.pop(i)
    spare = np.empty(size + size // 8 + 64, np.uint8)  # room for a slightly larger batch
    return spare[-spare.ctypes.data % 64 :]


def release_idle() -> None:
    """Hands every block that is not in use back to the system."""
    with _lock:
        _returned.clear()
        _idle.clear()


def renew_lock() -> None:
    """For a forked child, in which the lock's holder may be gone."""
    global _lock
    _lock = Lock()


@overload
def contiguous(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor: ...
@overload
def contiguous(tensor: None, dtype: torch.dtype | None = None) -> None: ...
def contiguous(tensor: Tensor | None, dtype: torch.dtype | None = None) -> Tensor | None:
    """In the layout and dtype that a kernel reads, copied only if need be."""
    if tensor is None:
        return None
    return (tensor if dtype is None or tensor.dtype == dtype else tensor.to(dtype)).contiguous()


def empty(like: Tensor, shape: Sequence[int], dtype: torch.dtype | None = None) -> Tensor:
    """`like.new_empty`, from the pool where that pays."""
    dtype = dtype or like.dtype
    if like.is_cpu and type(like) in ORDINARY:
        size = math.prod(shape) * dtype.itemsize
        if size >= SMALLEST_BYTES:
            block = _borrow(size)
            lease = block[:size]
            if size <= IDLE_BYTES // 2:  # a larger block still gains from NumPy's huge pages
                weakref.finalize(lease, _give_back, block).atexit = False
            storage = torch.from_numpy(lease).untyped_storage()
            return like.new_empty(0, dtype=dtype).set_(storage, 0, shape)  # type: ignore[call-overload]
    return like.new_empty(shape, dtype=dtype)
