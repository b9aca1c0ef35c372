"""Long sequences on a GPU, for which torch's fused attention has tensor cores and ours has none."""

import torch
from torch import Tensor
from torch.nn import functional as F

from .plain import joint_bias

LONG_KEYS = 64  # the tile of keys in torch's kernels, which a shorter sequence leaves part empty
_MOST_SEQUENCES = 65_535  # that those kernels take with dropout
_WIDTH_STEP = 8  # they take widths that are multiples of this


def takes(like: Tensor, *, batch: int, queries: int, keys: int, dropout: float) -> bool:
    """Never while exporting, where the answer would tie the program to its sizes."""
    if not like.is_cuda or torch.compiler.is_exporting():
        return False
    return keys >= LONG_KEYS and queries > 0 and 0 < batch <= _MOST_SEQUENCES and dropout < 1


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    key_bias: Tensor | None,
    mask: Tensor | None,
    causal: bool,
    dropout: float,
) -> Tensor:
    """`batch_attention`'s output, with torch's own draws for dropout."""
    *_, factors, heads, width = q.shape
    bias, blind = None, None
    if key_bias is not None or mask is not None:
        bias = joint_bias(q, k, key_bias, mask, causal)
    if bias is not None:
        bias = bias.to(q.dtype)
        bias = bias.repeat(1, factors, 1, 1) if bias.shape[1] > 1 else bias
        blind = (bias == -torch.inf).all(-1, keepdim=True)  # for which some kernels give NaN
        bias = bias.masked_fill(blind, 0)
    if spare := -width % _WIDTH_STEP:
        q, k, v = (F.pad(t, (0, spare)) for t in (q, k, v))
    q, k, v = (t.flatten(2, 3).transpose(1, 2) for t in (q, k, v))
    out = F.scaled_dot_product_attention(
        q, k, v, bias, dropout, is_causal=causal and bias is None, scale=width**-0.5
    )
    out = out if blind is None else out.masked_fill(blind, 0)
    return out.transpose(1, 2).unflatten(2, (factors, heads)).mean(3)[..., :width]
