import pytest
import torch

from daga_fast.ops import group_pool, pool

from .helpers import SIZES, assert_accurate, offsets_of


def attention_of(function):
    return lambda x, query, offsets: function(x, offsets, query)


@pytest.mark.parametrize("shape", [(8, 24), (1, 1), (3, 37), (11, 5)])
@pytest.mark.parametrize("mode", pool.MODES)
@pytest.mark.parametrize(
    "sizes", [SIZES, [2000], [2, 1] * 300, []], ids=["mixed", "huge", "many", "none"]
)
def test_matches_float64(target, dtype, shape, mode, sizes):
    x, offsets = torch.randn(sum(sizes) + 2, *shape), offsets_of(sizes)
    if mode == "attention":
        functions = map(attention_of, (group_pool, pool.reference))
        assert_accurate(target, dtype, *functions, [x, torch.randn(shape)], offsets)
    else:
        assert_accurate(target, dtype, group_pool, pool.reference, [x], offsets, mode=mode)


def test_extreme_scores(target):
    floats = [torch.randn(sum(SIZES), 2, 8), 3000 * torch.randn(2, 8)]
    functions = map(attention_of, (group_pool, pool.reference))
    assert_accurate(target, torch.float32, *functions, floats, offsets_of(SIZES))


def test_weights_are_a_softmax_in_each_group(target):
    x = torch.tensor([0.0, 1.0, 5.0, 9.0], device=target.device).view(4, 1, 1)
    offsets = offsets_of([2, 1]).to(target.device)
    _, weights = group_pool(x, offsets, x.new_ones(1, 1), return_weights=True)
    assert weights.flatten().tolist() == pytest.approx([0.268941, 0.731059, 1, 0], abs=1e-6)
