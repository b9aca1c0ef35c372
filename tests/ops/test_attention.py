from functools import partial

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from daga_fast.ops import attention, factor_attention
from daga_fast.ops.attention import batch_attention, batch_reference, vendor

from .helpers import SIZES, assert_accurate, assert_faults, evaluate, moved, offsets_of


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


def test_causal_groups(target, dtype):
    check(target, dtype, SIZES, (3, 2, 8), padding=2, causal=True)


@pytest.mark.parametrize("causal", [False, True])
def test_keys_with_offsets_of_their_own(target, causal):
    key_sizes = [3, 1, 0, 2, 0, 70, 3, 1, 4, 9, 0, 130, 2]
    q, (k, v) = torch.randn(sum(SIZES) + 1, 3, 2, 5), torch.randn(2, sum(key_sizes) + 2, 3, 2, 5)
    options = {"key_offsets": offsets_of(key_sizes), "causal": causal}
    functions = factor_attention, attention.reference
    assert_accurate(target, torch.float32, *functions, [q, k, v], offsets_of(SIZES), **options)


@pytest.mark.parametrize("key_offsets", [[0, 5, 4], [1, 2, 4], [0, 2, 5]])
def test_bad_key_offsets_raise(target, key_offsets):
    q = torch.randn(4, 1, 1, 4, device=target.device, requires_grad=True)
    offsets, bad = (torch.tensor(t, device=target.device) for t in ([0, 2, 4], key_offsets))
    call = partial(factor_attention, q, q, q, offsets, key_offsets=bad, causal=True)
    assert_faults("offsets", lambda: call().sum().backward())


def joined(function, learned=()):
    """The output and the weights as one tensor, from q, k, v and the `learned` masks."""

    def call(q, k, v, *masks, **options):
        found = function(q, k, v, **dict(zip(learned, masks, strict=True)), **options)
        return torch.cat([t.flatten() for t in found if t is not None])

    return call


def check_batch(target, dtype, lengths, shape=(3, 2, 8), learned=None, **options):
    (queries, keys), learned = lengths, learned or {}
    floats = [torch.randn(3, queries, *shape), *torch.randn(2, 3, keys, *shape), *learned.values()]
    functions = (joined(function, learned) for function in (batch_attention, batch_reference))
    assert_accurate(target, dtype, *functions, floats, **options)


def hiding(*shape):
    """A mask that shifts some logits and hides others, with one row all hidden."""
    mask = torch.randn(shape).masked_fill(torch.rand(shape) < 0.4, -torch.inf)
    mask[(0,) * (len(shape) - 1)] = -torch.inf
    return mask


# For the CPU's two schedules, and for keys in several chunks.
every_schedule = pytest.mark.parametrize("lengths", [(5, 11), (50, 7), (3, 110)], ids=str)


@every_schedule
@pytest.mark.parametrize("leading", [(1, 1), (3, 2)], ids=str)
def test_masks_and_weights(target, dtype, lengths, leading):
    masks = {"mask": hiding(*leading, *lengths), "key_bias": hiding(3, lengths[1])}
    check_batch(target, dtype, lengths, **masks, weight_heads=leading[1])


@every_schedule
@pytest.mark.parametrize("leading", [(1, 1), (3, 2)], ids=str)
def test_masks_have_gradients_also_under_dropout(target, lengths, leading):
    learned = {"mask": hiding(*leading, *lengths)}
    if leading == (3, 2):
        learned["key_bias"] = torch.randn(3, lengths[1])
    options = {"dropout": 0.3, "seed": torch.tensor(5), "causal": True, "weight_heads": 1}
    check_batch(target, torch.float32, lengths, learned=learned, **options)


@pytest.mark.parametrize("band", [(0, 300), (-9, 0), (-40, 25), (-300, -130)], ids=str)
def test_the_keys_that_a_band_hides_are_skipped_rightly(target, band):
    apart = torch.arange(270) - torch.arange(270)[:, None]
    mask = torch.where((apart < band[0]) | (apart > band[1]), -torch.inf, 0.0)[None, None]
    check_batch(target, torch.float32, (270, 270), (1, 2, 3), mask=mask, weight_heads=1)


def test_the_lowest_float_as_a_mask_shifts_and_does_not_hide(target):
    mask = torch.full((1, 1, 30, 30), torch.finfo().min).triu()
    q = torch.randn(2, 30, 2, 2, 4)
    got = batch_attention(*[q.to(target.device)] * 3, mask=mask.to(target.device))[0]
    torch.testing.assert_close(got.cpu(), batch_reference(q, q, q, mask=mask)[0])


@pytest.mark.parametrize("lengths", [(0, 4), (4, 0), (0, 0), (1, 1)], ids=str)
def test_empty_sequences(target, lengths):
    check_batch(target, torch.float32, lengths, weight_heads=2)


@pytest.mark.parametrize("shape", [(1, 9, 130), (2, 40, 4)], ids=str)
def test_more_columns_or_heads_than_a_warp_holds(target, shape):
    check_batch(target, torch.float32, (6, 5), shape, weight_heads=shape[1])


def test_weights_alone_give_a_gradient(target):
    functions = (
        lambda *t, f=f: f(*t, t[1], weight_heads=1)[1] for f in (batch_attention, batch_reference)
    )
    assert_accurate(target, torch.float32, *functions, torch.randn(2, 2, 6, 2, 2, 4))


def test_threads_never_share_a_place_in_the_weights():
    threads = torch.get_num_threads()
    torch.set_num_threads(4)
    try:
        for batch, length in [(300, 6), (2, 300)]:
            q = torch.randn(batch, length, 3, 2, 4)
            mask = torch.randn(1, 1, length, length, requires_grad=True)
            found = []
            for function in (batch_attention, batch_reference):
                out, weights = function(q, q, q, mask=mask, weight_heads=1)
                found.append((weights, *torch.autograd.grad(out.sum(), mask)))
            torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize("masks", ["none", "causal", "keys", "pairs"])
def test_a_gpu_hands_long_sequences_to_torch(gpu, monkeypatch, masks):
    keys, calls = vendor.LONG_KEYS, []

    def counted(*args, original=scaled_dot_product_attention, **kwargs):
        calls.append(args)
        return original(*args, **kwargs)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", counted)
    options = {
        "none": {},
        "causal": {"causal": True},
        "keys": {"causal": True, "key_bias": hiding(2, keys)},
        "pairs": {"mask": hiding(2, 2, 9, keys)},
    }[masks]
    floats = [torch.randn(2, 9, 3, 2, 5), *torch.randn(2, 2, keys, 3, 2, 5)]
    want, weights = evaluate(partial(joined(batch_reference), **options), floats)
    call = partial(joined(batch_attention), **{n: moved(t, gpu) for n, t in options.items()})
    got, _ = evaluate(call, [t.to(gpu) for t in floats], weights)
    torch.testing.assert_close(got, want, atol=1e-5, rtol=1e-5)
    batch_attention(*[floats[0].to(gpu)] * 3)
    assert len(calls) == 1


def test_a_nan_does_not_reach_the_next_group_through_keys_that_it_never_sees(target):
    q, k = (torch.randn(rows, 1, 1, 4, device=target.device) for rows in (70, 80))
    k[:40] = torch.nan
    offsets, key_offsets = (offsets_of([40, n]).to(target.device) for n in (30, 40))
    out = factor_attention(q, k, k, offsets, key_offsets=key_offsets, causal=True)
    assert out[40:].isfinite().all()


def test_packed_attention_is_one_launch_forward_and_two_backward(stand_in):
    qkv = torch.randn(7, 3, 2, 2, 4, device="cuda", requires_grad=True)
    offsets, grad = offsets_of([3, 4]).to("cuda"), torch.randn(7, 2, 4, device="cuda")
    call = partial(attention.packed_attention, qkv, offsets, None, 0.0)
    call()  # the first use of a GPU has launches of its own
    with stand_in.logging() as launches:
        torch.autograd.grad(call(), qkv, grad)
    kernels = [launch.kernel for launch in launches]
    assert kernels == ["CUDA attention_forward", *["CUDA attention_backward"] * 2]
