import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from daga_fast.ops import attention, factor_attention

from .helpers import SIZES, assert_accurate, offsets_of


def check(target, dtype, sizes, shape, scale=1, padding=0, **options):
    q, k, v = torch.randn(3, sum(sizes) + padding, *shape)
    floats = [q * scale, k * scale, v]
    assert_accurate(
        target, dtype, factor_attention, attention.reference, floats, offsets_of(sizes), **options
    )


@pytest.mark.parametrize("shape", [(8, 4, 24), (1, 1, 1), (3, 2, 7), (4, 1, 4), (17, 1, 37)])
def test_matches_float64(target, dtype, shape):
    check(target, dtype, SIZES, shape, padding=3)


@pytest.mark.parametrize("sizes", [[], [0, 0], [1], [2000]])
def test_no_groups_and_huge_groups(target, sizes):
    check(target, torch.float32, sizes, (1, 1, 5))


def test_extreme_logits(target):
    check(target, torch.float32, SIZES, (2, 2, 8), scale=60)


def test_key_bias_masks_and_shifts(target, dtype):
    bias = torch.randn(sum(SIZES))
    bias[torch.rand(len(bias)) < 0.4] = -torch.inf
    bias[1:3] = -torch.inf  # a whole group
    check(target, dtype, SIZES, (3, 2, 8), key_bias=bias)


@pytest.mark.parametrize("rate", [0.3, 1.0])
def test_dropout_matches_the_reference_bit_for_bit(target, rate):
    check(target, torch.float32, SIZES, (3, 2, 8), dropout=rate, seed=torch.tensor(2**40 + 7))


def test_dropout_drops_its_share():
    q = torch.zeros(4000, 4, 1, 1)
    kept = factor_attention(q, q, q + 1, torch.arange(4001), dropout=0.25)
    assert kept.unique().tolist() == pytest.approx([0, 4 / 3])
    assert kept.mean() == pytest.approx(1, abs=0.02)


def test_reference_is_torchs_attention_averaged_over_heads():
    q, k, v = torch.randn(3, 5, 2, 3, 4)
    heads = scaled_dot_product_attention(*(t.permute(1, 2, 0, 3) for t in (q, k, v)))
    got = attention.reference(q, k, v, offsets_of([5]))
    torch.testing.assert_close(got, heads.mean(1).transpose(0, 1))


def test_a_nan_stays_in_its_group(target):
    q = torch.randn(6, 2, 2, 4, device=target.device)
    q[0] = torch.nan
    out = factor_attention(q, q, q, offsets_of([2, 1, 3]).to(target.device))
    assert out[:2].isnan().all()
    assert out[2:].isfinite().all()
