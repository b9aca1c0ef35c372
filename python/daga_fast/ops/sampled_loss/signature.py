"""What `sampled_cross_entropy` and its kernels take and give."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...runtime.buffers import contiguous, empty
from ..ragged import ItemLists
from ..sparse_rows import RowGradient


class OwnItems(NamedTuple):
    """Lists of the items on which a softmax is exact. None may be twice in one list."""

    items: Tensor  # [entries]
    offsets: Tensor  # [lists + 1]
    shares: Tensor  # [entries]: each one's share of its list's targets, or 0


class Sample(NamedTuple):
    """Distinct items, which every row shares."""

    items: Tensor
    log_chances: Tensor  # of being in the sample


class OwnLogits(NamedTuple):
    """What the logits of each row's own items are made of, as the kernels read it."""

    x: Tensor
    table: Tensor
    bias: Tensor
    lists: ItemLists
    shares: Tensor


class Inputs(NamedTuple):
    x: Tensor  # [rows, width]
    weight: Tensor
    bias: Tensor
    items: Tensor
    offsets: Tensor
    shares: Tensor
    rows: Tensor
    sample: Tensor
    log_chances: Tensor
    # For a CPU, which stores a derivative for each own item.
    starts: Tensor | None  # [rows + 1]: where each row's own items lie among the batch's
    entries: int  # the last of those

    def own(self) -> OwnLogits:
        return OwnLogits(
            x=self.x.contiguous(),
            table=self.weight.contiguous(),
            bias=contiguous(self.bias, torch.float32),
            lists=ItemLists.of(self.items, self.offsets, self.rows),
            shares=contiguous(self.shares, torch.float32),
        )


class Outputs(NamedTuple):
    losses: Tensor  # [rows]
    vectors: Tensor  # [sample, width]: the sample's rows of the table
    sampled: Tensor  # [rows, sample]: each loss's derivatives by the sample's logits
    slopes: Tensor  # [rows, width]: the own items' part of each loss's gradient by its row
    # A GPU fills this one. A softmax's derivative is exp(logit - the first row) * the second.
    softmax: Tensor  # [2, rows]
    # A CPU fills these.
    entry_items: Tensor  # [entries]
    entry_rows: Tensor  # [entries]
    derivatives: Tensor  # [entries], by each own item's logit


def outputs_of(inputs: Inputs, *, softmax_rows: int = 0, entries: int = 0) -> Outputs:
    x, (rows, width), size = inputs.x, inputs.x.shape, inputs.sample.shape[0]
    return Outputs(
        losses=empty(x, (rows,)),
        vectors=empty(x, (size, width)),
        sampled=empty(x, (rows, size)),
        slopes=empty(x, (rows, width)),
        softmax=empty(x, (2, softmax_rows)),
        entry_items=empty(x, (entries,), torch.int64),
        entry_rows=empty(x, (entries,), torch.int64),
        derivatives=empty(x, (entries,)),
    )


class SampleGradient(NamedTuple):
    """Each row's x * grad, of which its own items take multiples, then each sampled item's whole
    gradient. The numbers are to the bias what the vectors are to the table."""

    items: Tensor  # [sample]
    vectors: Tensor  # [rows + sample, width]
    numbers: Tensor  # [rows + sample]

    def with_own(
        self, items: Tensor, rows: Tensor, derivatives: Tensor, *, catalog: int
    ) -> RowGradient:
        size, end = len(self.items), len(self.numbers)
        return RowGradient(
            items=torch.cat([items, self.items]),
            rows=torch.cat([rows, torch.arange(end - size, end, device=rows.device)]),
            multiples=torch.cat([derivatives, derivatives.new_ones(size)]),
            vectors=self.vectors,
            numbers=self.numbers,
            catalog=catalog,
        )


def backward_products(
    inputs: Inputs, outputs: Outputs, grad: Tensor
) -> tuple[Tensor, SampleGradient]:
    """The gradient by x, and the products that the table's is made of."""
    x, grad, sampled = inputs.x, contiguous(grad), outputs.sampled
    (rows, width), size = x.shape, len(inputs.sample)
    dx = torch.addmm(outputs.slopes, sampled, outputs.vectors, out=empty(x, x.shape))
    vectors, numbers = empty(x, (rows + size, width)), empty(x, (rows + size,))
    torch.mul(x, grad[:, None], out=vectors[:rows])
    torch.mm(sampled.T, vectors[:rows], out=vectors[rows:])
    numbers[:rows] = grad
    torch.mv(sampled.T, grad, out=numbers[rows:])
    return dx.mul_(grad[:, None]), SampleGradient(inputs.sample.long(), vectors, numbers)
