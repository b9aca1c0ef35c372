"""Attention on a CPU: csrc/cpu/attention.h."""

from ...runtime.cpu import CpuBackend
from ...runtime.operator import Kernels
from . import signature
from .signature import BatchInputs, BatchOutputs, Inputs, Outputs

KERNELS: Kernels[CpuBackend, Inputs, Outputs] = Kernels(
    signature.allocate, signature.forward, signature.backward
)
BATCH_KERNELS: Kernels[CpuBackend, BatchInputs, BatchOutputs] = Kernels(
    signature.allocate_batch, signature.forward_batch, signature.backward_batch
)
