"""Attention on a GPU: csrc/cuda/attention.h, whose launches hand each softmax on in scratch."""

import torch
from torch import Tensor

from ...runtime.gpu import GpuBackend
from ...runtime.gradients import Gradients
from ...runtime.operator import Kernels
from . import signature
from .signature import BatchInputs, BatchOutputs, Inputs, Outputs


def _softmaxes(q: Tensor, rows: int) -> Tensor:
    factors, heads, _ = q.shape[-3:]
    return q.new_empty((rows, factors, heads, 3), dtype=torch.float32)


def backward(
    backend: GpuBackend, inputs: Inputs, outputs: Outputs, grads: dict[str, Tensor]
) -> Gradients:
    softmaxes = _softmaxes(inputs.q, rows=inputs.q.shape[0])
    return signature.backward(backend, inputs, outputs, grads, softmaxes)


def forward_batch(backend: GpuBackend, inputs: BatchInputs, outputs: BatchOutputs) -> None:
    q = inputs.q
    softmaxes = _softmaxes(q, rows=q.shape[:2].numel()) if inputs.weight_heads else None
    signature.forward_batch(backend, inputs, outputs, softmaxes)


def backward_batch(
    backend: GpuBackend, inputs: BatchInputs, outputs: BatchOutputs, grads: dict[str, Tensor]
) -> Gradients:
    softmaxes = _softmaxes(inputs.q, rows=inputs.q.shape[:2].numel())
    return signature.backward_batch(backend, inputs, outputs, grads, softmaxes)


KERNELS = Kernels(signature.allocate, signature.forward, backward)
BATCH_KERNELS = Kernels(signature.allocate_batch, forward_batch, backward_batch)
