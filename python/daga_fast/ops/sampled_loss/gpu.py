"""`sampled_cross_entropy` on a GPU: kernels/sampled_loss.py, between torch's products."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...runtime.buffers import contiguous
from ...runtime.gpu import GpuBackend
from ...runtime.gradients import Gradients
from ...runtime.operator import Kernels
from ..ragged import list_entries
from .signature import Inputs, Outputs, OwnLogits, SampleGradient, backward_products, outputs_of


class TableGradient(NamedTuple):
    """The table's and the bias's gradients in factors."""

    own: OwnLogits
    softmax: Tensor
    sample: SampleGradient
    backend: GpuBackend

    def add_to(self, *, dtable: Tensor, dbias: Tensor, touched: Tensor) -> None:
        """Without waiting for the device. It sets the flags of the rows that it adds to."""
        from ...kernels import sampled_loss

        rows, sample = len(self.own.x), self.sample
        with self.backend.selected():
            sampled_loss.add_own_gradients(
                own=self.own,
                softmax=self.softmax,
                grad=sample.numbers[:rows],
                fault=self.backend.flag,
                dtable=dtable,
                dbias=dbias,
                touched=touched,
            )
        dtable.index_add_(0, sample.items, sample.vectors[rows:])
        dbias.index_add_(0, sample.items, sample.numbers[rows:])
        touched.index_fill_(0, sample.items, 1)

    def finish(self) -> dict[str, Tensor]:
        (x, table, bias, lists, shares), (top, by) = self.own, self.softmax
        row, entry, _ = list_entries(*lists, len(table))
        items = lists.items[entry]
        logits = (x[row] * table[items]).sum(1) + bias[items]
        derivatives = (logits - top[row]).clamp(max=0).exp() * by[row] - shares[entry]
        return self.sample.with_own(items, row, derivatives, catalog=len(table)).finish()


def allocate(backend: GpuBackend, inputs: Inputs) -> Outputs:
    return outputs_of(inputs, softmax_rows=inputs.x.shape[0])


def forward(backend: GpuBackend, inputs: Inputs, outputs: Outputs) -> None:
    from ...kernels import sampled_loss

    with backend.selected():
        sampled_loss.forward(
            own=inputs.own(),
            sample=contiguous(inputs.sample, torch.int64),
            log_chances=contiguous(inputs.log_chances, torch.float32),
            fault=backend.flag,
            vectors=outputs.vectors,
            sampled=outputs.sampled,
            softmax=outputs.softmax,
            slopes=outputs.slopes,
            losses=outputs.losses,
        )


def backward(
    backend: GpuBackend, inputs: Inputs, outputs: Outputs, grads: dict[str, Tensor]
) -> Gradients:
    dx, sample = backward_products(inputs, outputs, grads["losses"])
    # The forward pass has reported a bad id, on which torch's indexing would end the process.
    sample = sample._replace(items=sample.items.clamp(0, len(inputs.weight) - 1))
    return Gradients({"x": dx}, TableGradient(inputs.own(), outputs.softmax, sample, backend))


KERNELS = Kernels(allocate, forward, backward)
