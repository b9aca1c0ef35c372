"""The CA-MCGRS network."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ...ops import factor_attention


class CAMCGRS(nn.Module):
    """One token for each field of a row, attention across them, then dense layers and a rating.

    Args:
        categories: how many values each categorical field has (group, item, contexts, ...).
        numbers: how many numeric fields there are (the criteria).
    """

    starts: Tensor
    limits: Tensor

    def __init__(
        self,
        categories: Sequence[int],
        numbers: int = 0,
        width: int = 16,
        heads: int = 4,
        dense: int = 64,
    ) -> None:
        super().__init__()
        if width % heads:
            raise ValueError(f"width {width} is not divisible by heads {heads}")
        self.heads, self.tokens = heads, len(categories) + numbers
        # Each field has a row for "unknown" before its values. A numeric field has one value.
        sizes = torch.tensor([0, *categories, *[1] * numbers]) + 1
        self.register_buffer("starts", sizes.cumsum(0)[:-1], persistent=False)
        self.register_buffer("limits", torch.tensor(list(categories)), persistent=False)
        self.embedding = nn.Parameter(torch.randn(int(sizes.sum()) - 1, width) * 0.01)
        self.slopes = nn.Parameter(torch.randn(numbers, width) * 0.3)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        # With the usual tiny eps, the embedding of a rare id would count as much as any other.
        self.norm = nn.LayerNorm(width, eps=1.0)
        self.dense = nn.Sequential(
            nn.Linear(self.tokens * width, dense), nn.ReLU(), nn.Linear(dense, 1)
        )

    def attend(self, x: Tensor) -> Tensor:
        """Multi-head attention within each row of x [rows, tokens, width]."""
        q, k, v = self.qkv(x).view(len(x) * self.tokens, 3, self.heads, 1, -1).unbind(1)
        offsets = torch.arange(len(x) + 1, device=x.device) * self.tokens
        return self.out(factor_attention(q, k, v, offsets).view(x.shape))

    def forward(self, categories: Tensor, numbers: Tensor) -> Tensor:
        """One rating for each row. A category outside its field's range, such as -1, and a number
        that is NaN are unknown."""
        known = (categories >= 0) & (categories < self.limits)
        rows = torch.cat([categories.where(known, -1), -numbers.isnan().long()], 1) + self.starts
        x = self.embedding.index_select(0, rows.flatten()).view(*rows.shape, -1)
        values = nn.functional.pad(numbers.nan_to_num(0), (categories.shape[1], 0))
        slopes = nn.functional.pad(self.slopes, (0, 0, categories.shape[1], 0))
        x = x.addcmul(values[..., None], slopes)
        return self.dense(self.norm(x + self.attend(x)).flatten(1))[:, 0]
