"""A two-layer tanh MLP for each factor (DAGA's Eq. 13-15 and 17)."""

from typing import NamedTuple

from torch import Tensor

from ...runtime.backends import falls_back, warn_slow
from ...runtime.operator import Operator
from ..autocast import autocast
from ..checks import check_floats
from . import cpu, gpu
from .gpu import GPU_WIDTH
from .plain import reference
from .signature import Inputs, Outputs, Weights

__all__ = ["GPU_WIDTH", "Unused", "Weights", "factor_mlp", "partly_used_mlp", "reference"]

_OPERATOR = Operator(
    "factor_mlp",
    Inputs,
    Outputs,
    activations=["x"],
    parameters=["w1", "b1", "w2", "b2"],
    results=["y"],
    saved=["y"],
    cpu=cpu.KERNELS,
    gpu=gpu.KERNELS,
)


class Unused(NamedTuple):
    """The corner of a result that its caller ignores: the first `mlps` of the first `rows`."""

    rows: int = 0
    mlps: int = 0


def factor_mlp(x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor) -> Tensor:
    """tanh(tanh(x @ w1 + b1) @ w2 + b2), with each factor's own weights.

    Args:
        x: [rows, factors, in].
        w1, b1: [mlps, in, hidden] and [mlps, hidden]. `mlps` is a multiple of `factors`, and
            MLP i reads factor i % factors.
        w2, b2: [mlps, hidden, out] and [mlps, out].

    Returns:
        [rows, mlps, out], in x's dtype.
    """
    return partly_used_mlp(x, w1, b1, w2, b2, Unused())


def partly_used_mlp(
    x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor, unused: Unused
) -> Tensor:
    """`factor_mlp`, whose kernels may leave the `unused` corner out."""
    check_floats("x", x, x, "rows", "factors", "in")
    _, factors, width = x.shape
    check_floats("w1", w1, x, "mlps", width, "hidden")
    mlps, _, hidden = w1.shape
    if mlps % factors:
        raise ValueError(f"w1 must be for a multiple of {factors} factors, not {mlps}")
    check_floats("b1", b1, x, mlps, hidden)
    check_floats("w2", w2, x, mlps, hidden, "out")
    check_floats("b2", b2, x, mlps, w2.shape[2])
    x = autocast(x)
    wide = x.is_cuda and max(w1.shape[1:]) > GPU_WIDTH
    if falls_back("factor_mlp", x.device, x.dtype) or (
        wide and warn_slow("factor_mlp", f"the GPU kernel takes factors up to {GPU_WIDTH} wide")
    ):
        return reference(x, w1, b1, w2, b2)
    return _OPERATOR(Inputs(x, w1, b1, w2, b2, unused.rows, unused.mlps)).y
