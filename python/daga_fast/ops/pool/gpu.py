"""`group_pool` on a GPU: csrc/shared/pool.h."""

from torch import Tensor

from ...runtime.gpu import GpuBackend
from ...runtime.gradients import Gradients
from ...runtime.operator import Kernels
from .signature import Inputs, Outputs, allocate, forward, gradients


def backward(
    backend: GpuBackend, inputs: Inputs, outputs: Outputs, grads: dict[str, Tensor]
) -> Gradients:
    parts = min(inputs.offsets.shape[0], 4096)
    return gradients(backend, inputs, outputs, grads["pooled"], parts)


KERNELS = Kernels(allocate, forward, backward)
