"""One vector for each group from its members' (DAGA's Eq. 18-19, or their mean or maximum)."""

from typing import Any

from torch import Tensor

from ...runtime.backends import falls_back
from ...runtime.operator import Operator
from ..autocast import autocast
from ..checks import check_floats, check_offsets
from . import cpu, gpu
from .plain import reference
from .signature import Inputs, Outputs

__all__ = ["MODES", "group_pool", "reference"]

MODES = ("attention", "mean", "max")
_OPERATOR = Operator(
    "group_pool",
    Inputs,
    Outputs,
    activations=["x"],
    parameters=["query"],
    results=["pooled"],
    saved=["weights"],
    cpu=cpu.KERNELS,
    gpu=gpu.KERNELS,
)


def group_pool(
    x: Tensor,
    offsets: Tensor,
    query: Tensor | None = None,
    *,
    mode: str = "attention",
    return_weights: bool = False,
) -> Any:
    """Pools each factor of each group. An empty group gives zero.

    Args:
        x: [rows, factors, width].
        offsets: [groups + 1].
        query: [factors, width], for "attention" only: members are weighted by the softmax of
            their product with it.
        mode: "attention", "mean" or "max".
        return_weights: also return the attention weights, [rows, factors], with no gradient.

    Returns:
        [groups, factors, width].
    """
    check_floats("x", x, x, "rows", "factors", "width")
    check_offsets(offsets, x)
    if mode not in MODES:
        raise ValueError(f"mode must be one of {', '.join(MODES)}, not {mode!r}")
    if (query is None) == (mode == "attention") or (return_weights and query is None):
        raise ValueError('mode "attention" needs a query; the others have no query or weights')
    if query is not None:
        check_floats("query", query, x, *x.shape[1:])
    x = autocast(x)
    if falls_back("group_pool", x.device, x.dtype):
        return reference(x, offsets, query, mode=mode, return_weights=return_weights)
    pooled, weights = _OPERATOR(Inputs(x, query, offsets, mode))
    return (pooled, weights) if return_weights else pooled
