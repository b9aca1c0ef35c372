import pytest
import torch

from daga_fast.ops import factor_mlp, mlp
from daga_fast.ops.mlp.residual import sum_and_mlp, sum_plus_mlp

from .helpers import assert_accurate


def operands(rows, factors, width, hidden, out, scale=1.0):
    return [
        torch.randn(rows, factors, width) * scale,
        torch.randn(factors, width, hidden) / width**0.5,
        torch.randn(factors, hidden) * min(scale, 1),
        torch.randn(factors, hidden, out) / hidden**0.5,
        torch.randn(factors, out) * min(scale, 1),
    ]


@pytest.mark.parametrize(
    "shape",
    [
        (70, 8, 24, 24, 96),
        (1, 1, 1, 1, 1),
        (203, 2, 7, 19, 33),
        (0, 2, 4, 4, 4),
        (40, 1, 128, 70, 20),
    ],
)
def test_matches_float64(target, dtype, shape):
    assert_accurate(target, dtype, factor_mlp, mlp.reference, operands(*shape))


def test_several_mlps_read_each_factor(target, dtype):
    x, *weights = operands(130, 6, 5, 7, 9)
    assert_accurate(target, dtype, factor_mlp, mlp.reference, [x[:, :2], *weights])
    repeated = x[:, :2].repeat(1, 3, 1)
    torch.testing.assert_close(*(mlp.reference(t, *weights) for t in (x[:, :2], repeated)))
    with pytest.raises(ValueError, match="multiple of 4 factors"):
        factor_mlp(x[:, :4], *weights)


@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_tanh_is_accurate_near_zero_and_far_out(target, scale):
    assert_accurate(
        target, torch.float32, factor_mlp, mlp.reference, operands(9, 2, 1, 5, 5, scale)
    )


def test_a_gpu_program_sums_over_several_blocks_of_rows(target, monkeypatch):
    monkeypatch.setattr(pytest.importorskip("daga_fast.kernels.mlp"), "PROGRAMS", 4)
    assert_accurate(target, torch.float32, factor_mlp, mlp.reference, operands(150, 2, 8, 8, 40))


@pytest.mark.parametrize("changed", [False, True])
@pytest.mark.parametrize("adds", [False, True])
def test_residual_sums_match_float64(target, dtype, changed, adds):
    x, *weights = operands(70, 2 if adds else 6, 40, 7, 40)
    floats = [x[:, :2], *weights, *[torch.randn(70, 2, 40)] * changed]

    def joined(total, y):
        return torch.cat([total, y], 1)

    def ours(x, w1, b1, w2, b2, change=None):
        arguments = x, change, mlp.Weights(w1, b1, w2, b2)
        return sum_plus_mlp(*arguments) if adds else joined(*sum_and_mlp(*arguments, mlp.Unused()))

    def plain(x, w1, b1, w2, b2, change=0):
        return (torch.add if adds else joined)(
            x + change, mlp.reference(x + change, w1, b1, w2, b2)
        )

    assert_accurate(target, dtype, ours, plain, floats)
