"""`group_pool` on a GPU: csrc/cuda/pool.h."""

from torch import Tensor

from ...runtime.gpu import GpuBackend
from ...runtime.gradients import Gradients
from ...runtime.operator import Kernels
from .signature import Inputs, Outputs, allocate, forward, gradients


def backward(
    backend: GpuBackend, inputs: Inputs, outputs: Outputs, grads: dict[str, Tensor]
) -> Gradients:
    parts = (
        1 if inputs.query is None else min(inputs.offsets.shape[0], 512)
    )  # a team of threads for each
    return gradients(backend, inputs, outputs, grads["pooled"], parts)


KERNELS = Kernels(allocate, forward, backward)
