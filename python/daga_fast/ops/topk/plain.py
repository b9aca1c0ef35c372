"""`catalog_topk` in plain PyTorch."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from ...runtime.faults import raise_nan_score
from ..catalog import logits
from ..ragged import list_entries


def reference(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    k: int,
    exclude: Tensor | None = None,
    offsets: Tensor | None = None,
    *,
    rows: Tensor | None = None,
    boosts: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`catalog_topk` in plain PyTorch."""
    scores = logits(x, weight, bias)
    if exclude is not None:
        row, entry, _ = list_entries(exclude, offsets, rows, len(weight))
        change = scores.new_tensor(-torch.inf) if boosts is None else boosts[entry].to(scores)
        scores = scores.index_put((row, exclude[entry]), change, accumulate=True)
    if scores.isnan().any():
        raise_nan_score()
    scores = pad(scores, (0, max(k - len(weight), 0)), value=-torch.inf)
    scores, items = (t[:, :k] for t in scores.sort(descending=True, stable=True))
    missing = scores == -torch.inf
    return scores.masked_fill(missing, -torch.inf), items.masked_fill(missing, -1)
