"""`sampled_cross_entropy` on a CPU: csrc/cpu/sampled_loss.h, between torch's products."""

import torch
from torch import Tensor

from ...runtime.buffers import contiguous, empty
from ...runtime.cpu import CpuBackend
from ...runtime.gradients import Gradients
from ...runtime.operator import Kernels
from ..ragged import ItemLists
from ..sparse_rows import RowGradient
from .signature import Inputs, Outputs


def allocate(backend: CpuBackend, inputs: Inputs) -> Outputs:
    x, (rows, width), size = inputs.x, inputs.x.shape, inputs.sample.shape[0]
    return Outputs(
        losses=empty(x, (rows,)),
        vectors=empty(x, (size, width)),
        sampled=empty(x, (rows, size)),
        slopes=empty(x, (rows, width)),
        entry_items=empty(x, (inputs.entries,), torch.int64),
        entry_rows=empty(x, (inputs.entries,), torch.int64),
        derivatives=empty(x, (inputs.entries,)),
    )


def forward(backend: CpuBackend, inputs: Inputs, outputs: Outputs) -> None:
    x, bias = inputs.x.contiguous(), contiguous(inputs.bias, torch.float32)
    sample = contiguous(inputs.sample, torch.int64)
    torch.index_select(inputs.weight, 0, sample, out=outputs.vectors)
    corrected = bias[sample] - inputs.log_chances.float()
    torch.addmm(corrected, x, outputs.vectors.T, out=outputs.sampled)
    backend.launch(
        "sampled_loss",
        x=x,
        table=inputs.weight.contiguous(),
        bias=bias,
        own=ItemLists.of(inputs.items, inputs.offsets, inputs.rows),
        shares=contiguous(inputs.shares, torch.float32),
        sample=sample,
        sampled=outputs.sampled,
        starts=inputs.starts,
        entry_items=outputs.entry_items,
        entry_rows=outputs.entry_rows,
        derivatives=outputs.derivatives,
        slopes=outputs.slopes,
        losses=outputs.losses,
    )


def backward(
    backend: CpuBackend, inputs: Inputs, outputs: Outputs, grads: dict[str, Tensor]
) -> Gradients:
    x, grad, sampled = inputs.x, contiguous(grads["losses"]), outputs.sampled
    (rows, width), size = x.shape, len(inputs.sample)
    dx = torch.addmm(outputs.slopes, sampled, outputs.vectors, out=empty(x, x.shape))
    # An own item takes a multiple of its row of x * grad. A sampled one has a vector to itself.
    vectors, numbers = empty(x, (rows + size, width)), empty(x, (rows + size,))
    torch.mul(x, grad[:, None], out=vectors[:rows])
    torch.mm(sampled.T, vectors[:rows], out=vectors[rows:])
    numbers[:rows] = grad
    torch.mv(sampled.T, grad, out=numbers[rows:])
    factors = RowGradient(
        items=torch.cat([outputs.entry_items, inputs.sample]),
        rows=torch.cat([outputs.entry_rows, torch.arange(rows, rows + size)]),
        multiples=torch.cat([outputs.derivatives, x.new_ones(size)]),
        vectors=vectors,
        numbers=numbers,
        catalog=len(inputs.weight),
    )
    return Gradients({"x": dx.mul_(grad[:, None])}, factors)


KERNELS = Kernels(allocate, forward, backward)
