"""`group_pool` on a CPU: csrc/cpu/pool.h."""

import torch
from torch import Tensor

from ...runtime.cpu import CpuBackend
from ...runtime.gradients import Gradients
from ...runtime.operator import Kernels
from .signature import Inputs, Outputs, allocate, forward, gradients


def backward(
    backend: CpuBackend, inputs: Inputs, outputs: Outputs, grads: dict[str, Tensor]
) -> Gradients:
    groups = inputs.offsets.shape[0]  # with the padding as one more
    parts = min(groups, max(4 * torch.get_num_threads(), groups // 64))  # each stays in cache
    return gradients(backend, inputs, outputs, grads["pooled"], parts)


KERNELS = Kernels(allocate, forward, backward)
