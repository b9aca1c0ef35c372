"""`factor_attention` on a GPU: csrc/cuda/attention.h."""

import torch
from torch import Tensor

from ...runtime.gpu import GpuBackend
from ...runtime.gradients import Gradients
from ...runtime.operator import Kernels
from .signature import Inputs, Outputs, allocate, forward, gradients


def backward(
    backend: GpuBackend, inputs: Inputs, outputs: Outputs, grads: dict[str, Tensor]
) -> Gradients:
    q = inputs.q
    rows, factors, heads = q.shape[0], q.shape[-3], q.shape[-2]
    softmaxes = q.new_empty((rows, factors, heads, 3), dtype=torch.float32)
    return gradients(backend, inputs, grads["out"], softmaxes)


KERNELS = Kernels(allocate, forward, backward)
