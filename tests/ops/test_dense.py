import pytest
import torch

from daga_fast.ops import dense, dense_block

from .helpers import assert_accurate


@pytest.mark.parametrize("shape", [(203, 192), (49, 33), (2, 7), (0, 4)])
@pytest.mark.parametrize("residual", [False, True])
@pytest.mark.parametrize("use", ["encoder", "predictor", "bare"])
def test_matches_float64(target, dtype, shape, residual, use):
    width = shape[1]
    vectors = {"encoder": 2, "predictor": 3, "bare": 1}[use]
    floats = [torch.randn(shape), torch.randn(width, width) / width**0.5]
    floats += [torch.randn(width) for _ in range(vectors)]

    def bound(function):
        def call(x, weight, bias, *rest, **options):
            return function(x, weight, bias, *[None] * (use == "predictor"), *rest, **options)

        return call

    options = {"dropout": 0.3, "drop_input": use == "encoder", "seed": torch.tensor(5)}
    functions = map(bound, (dense_block, dense.reference))
    assert_accurate(target, dtype, *functions, floats, residual=residual, **options)


def test_dropout_keeps_its_share_and_changes_between_calls():
    args = torch.zeros(300, 64), torch.zeros(64, 64), torch.ones(64)
    first, second = (dense_block(*args, dropout=0.25) != 0 for _ in range(2))
    assert first.float().mean() == pytest.approx(0.75, abs=0.01)
    assert (first & second).float().mean() == pytest.approx(0.75**2, abs=0.015)


def test_half_a_norm_is_refused():
    with pytest.raises(ValueError, match="go together"):
        dense_block(torch.ones(1, 2), torch.ones(2, 2), torch.ones(2), None, torch.ones(2))
