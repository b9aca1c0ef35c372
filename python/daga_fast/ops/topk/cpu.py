"""`catalog_topk` on a CPU: csrc/cpu/catalog_topk.h and pruned_topk.h."""

import torch
from torch import Tensor

from ...runtime.backend import Argument
from ...runtime.buffers import contiguous
from ...runtime.cpu import CpuBackend
from ...runtime.operator import Kernels
from .signature import Inputs, Outputs, allocate, backward


def _arguments(inputs: Inputs, outputs: Outputs) -> dict[str, Argument]:
    x, table, bias = inputs.catalog()
    return {
        "x": x,
        "table": table,
        "bias": bias,
        "listed": inputs.lists(),
        "boosts": contiguous(inputs.boosts, torch.float32),
        "k": inputs.k,
        "scores": outputs.scores,
        "items": outputs.items,
    }


def forward(backend: CpuBackend, inputs: Inputs, outputs: Outputs) -> None:
    backend.launch("catalog_topk", **_arguments(inputs, outputs))


def pruned(backend: CpuBackend, inputs: Inputs, norms: Tensor) -> Outputs:
    x, outputs = inputs.x, allocate(backend, inputs)
    done = x.new_empty(len(x), dtype=torch.bool)
    backend.launch(
        "pruned_topk", **_arguments(inputs, outputs), norms=norms.contiguous(), done=done
    )
    if not done.all():
        rows = done.logical_not().nonzero()[:, 0]
        rest = inputs._replace(x=x[rows], rows=rows)
        forward(backend, rest, scanned := allocate(backend, rest))
        outputs.scores[rows], outputs.items[rows] = scanned
    return outputs


KERNELS = Kernels(allocate, forward, backward)
