"""What the ops need from a device."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

# A named tuple's fields are read by name, as the keywords are. See csrc/shared/arguments.h.
type Argument = Tensor | float | str | Sequence[object] | None


class Backend(ABC):
    """The compiled kernels of one device. `backend_of` makes one for each device in use."""

    device: torch.device

    @abstractmethod
    def choose[T](self, *, cpu: T, gpu: T) -> T:
        """This device's one of two implementations."""

    @abstractmethod
    def describe(self, op: str) -> str:
        """What runs `op` here, for people."""

    @abstractmethod
    def declines(self, op: str, dtype: torch.dtype) -> str | None:
        """Why no kernel can run `op` in this dtype, or None if one can."""

    @abstractmethod
    def launch(self, kernel: str, /, **arguments: Argument) -> None:
        """Calls an entry point of csrc/, which checks each tensor's dtype, shape and layout."""

    @abstractmethod
    def check_faults(self) -> None:
        """Raises a fault that a kernel has met and that has not been raised yet."""

    @abstractmethod
    def native_bfloat16(self) -> bool:
        """Whether bfloat16 products are quicker than float32 ones."""
