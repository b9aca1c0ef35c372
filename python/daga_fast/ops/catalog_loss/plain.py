"""`catalog_cross_entropy` in plain PyTorch."""

from torch import Tensor

from ..catalog import logits
from ..ragged import list_entries


def reference(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    targets: Tensor,
    offsets: Tensor | None = None,
    *,
    rows: Tensor | None = None,
) -> Tensor:
    """`catalog_cross_entropy` in plain PyTorch."""
    row, entry, sizes = list_entries(targets, offsets, rows, len(weight))
    picked = logits(x, weight, bias).log_softmax(1)[row, targets[entry]]
    return picked.new_zeros(len(x)).index_add(0, row, -picked / sizes[row])
