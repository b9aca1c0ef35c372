"""`factor_attention` on a CPU: csrc/cpu/attention.h."""

from torch import Tensor

from ...runtime.cpu import CpuBackend
from ...runtime.gradients import Gradients
from ...runtime.operator import Kernels
from .signature import Inputs, Outputs, allocate, forward, gradients


def backward(
    backend: CpuBackend, inputs: Inputs, outputs: Outputs, grads: dict[str, Tensor]
) -> Gradients:
    return gradients(backend, inputs, grads["out"], softmaxes=None)


KERNELS = Kernels(allocate, forward, backward)
