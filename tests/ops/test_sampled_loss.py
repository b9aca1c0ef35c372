import copy

import numpy as np
import pytest
import torch

from daga_fast import ops
from daga_fast.models.daga.sampling import Sampler
from daga_fast.ops.sampled_loss import OwnItems, Sample, reference, sampled_cross_entropy
from daga_fast.optim import Adam, RowAdam

from .helpers import assert_faults, item_lists, offsets_of

ITEMS, CPU = 150, torch.device("cpu")
SIZES, ROWS = [3, 0, 41, 1, 150], torch.tensor([2, 0, -1, 4, 1, 3, 2])


def own_lists():
    """The first two items of a list are its targets."""
    items = torch.cat([torch.randperm(ITEMS)[:size] for size in SIZES])
    shares = torch.cat([(torch.arange(size) < 2) / max(min(size, 2), 1) for size in SIZES])
    return OwnItems(items, offsets_of(SIZES), shares)


def operands(width=21):
    return torch.randn(len(ROWS), width), torch.randn(ITEMS, width) / 3, torch.randn(ITEMS)


def on(target, tensors):
    return [t.to(target.device) for t in tensors]


def evaluate(function, floats, device="cpu"):
    leaves = [t.to(device).requires_grad_() for t in copy.deepcopy(floats)]
    out = function(*leaves)
    grads = torch.autograd.grad(out, leaves, torch.arange(1, len(out) + 1).to(out))
    return [t.to_dense().cpu().double() for t in (out.detach(), *grads)]


def test_a_sample_of_every_item_gives_the_exact_softmax(target):
    own, floats = own_lists(), operands()
    moved = [t.to(target.device) for t in (*own, ROWS, torch.arange(ITEMS), torch.zeros(ITEMS))]
    lists = OwnItems(*moved[:3]), moved[3], Sample(*moved[4:])
    targets = own.items[own.shares > 0], offsets_of([min(size, 2) for size in SIZES])
    got = evaluate(lambda *t: sampled_cross_entropy(*t, *lists), floats, target.device)
    want = evaluate(lambda *t: ops.catalog_loss.reference(*t, *targets, rows=ROWS), floats)
    torch.testing.assert_close(got, want, atol=2e-5, rtol=1e-5)


@pytest.mark.parametrize(("size", "scale"), [(37, 1), (1, 1), (64, 300)])
def test_matches_float64(target, size, scale):
    own, _, sample = lists = own_lists(), ROWS, Sampler(np.arange(ITEMS), size, CPU)()
    moved = OwnItems(*on(target, own)), ROWS.to(target.device), Sample(*on(target, sample))
    x, weight, bias = operands()
    floats = x * scale, weight, bias
    got = evaluate(lambda *t: sampled_cross_entropy(*t, *moved), floats, target.device)
    want = evaluate(lambda *t: reference(*t, *lists), [t.double() for t in floats])
    # A GPU takes the logits twice, and their rounding grows with the scale as the gradients do.
    atol = 2e-5 * scale + 2e-6 * scale**2 * target.gpu
    torch.testing.assert_close(got, want, atol=atol, rtol=1e-4)


def test_the_softmaxs_sum_is_unbiased():
    own, floats, draw = own_lists(), operands(), Sampler(np.arange(ITEMS) ** 3, 100, CPU)
    losses = [sampled_cross_entropy(*floats, own, ROWS, draw()) for _ in range(1500)]
    exact = sampled_cross_entropy(*floats, own, ROWS, Sampler(np.arange(ITEMS), ITEMS, CPU)())
    assert torch.stack(losses).std(0).max() > 0.05
    assert (torch.stack(losses) - exact).exp().mean(0).tolist() == pytest.approx([1] * 7, abs=0.1)


def test_items_are_drawn_once_and_as_often_as_their_chances_say():
    draw = Sampler(np.array([10**6, 0, 3, 8, 10**4, 0, 15, 0]), 4, CPU)
    drawn = torch.stack([draw().items for _ in range(2000)])
    want = [1, 1 / 6, 2 / 6, 3 / 6, 1, 1 / 6, 4 / 6, 1 / 6]
    assert draw.log_chances.exp().tolist() == pytest.approx(want)
    assert (drawn.flatten().bincount() / 2000).tolist() == pytest.approx(want, abs=0.04)


def test_bad_lists_raise(target):
    own, floats = OwnItems(*on(target, own_lists())), on(target, operands())
    rows, *sample = on(target, [ROWS, torch.arange(5), torch.zeros(5)])
    bad, sample = own._replace(items=own.items + 1), Sample(*sample)
    assert_faults("item id", lambda: sampled_cross_entropy(*floats, bad, rows, sample))
    assert_faults("list", lambda: sampled_cross_entropy(*floats, own, rows + 1, sample))


def test_a_sparse_history_gradient_equals_the_dense_one(target):
    lists = [t.to(target.device) for t in (*item_lists(SIZES, ITEMS), ROWS)]
    options = {"dropout": 0.4, "seed": torch.tensor(5, device=target.device)}
    options |= {"sources": lists[0] % 3, "hidden": lists[2] - 1}
    table = [torch.randn(ITEMS, 5)]
    sparse, dense = (
        evaluate(
            lambda t, s=s: ops.history_bag(t, *lists, **options, sparse=s).sum(1),
            table,
            target.device,
        )
        for s in (True, False)
    )
    torch.testing.assert_close(sparse, dense, atol=1e-5, rtol=1e-5)


def test_the_fused_row_step_equals_the_plain_one(target):
    shift, weight, bias = on(target, operands())
    ours = [torch.nn.Parameter(t) for t in (shift, torch.randn_like(weight), weight, bias)]
    theirs, own = copy.deepcopy(ours), OwnItems(*on(target, own_lists()))
    histories = on(target, item_lists([9] * 5, ITEMS))
    draw = Sampler(np.arange(ITEMS), 20, shift.device)
    steps = [(ROWS.clamp(max=top).to(shift.device), draw()) for top in (4, 0, 3, 1, 2)]
    for parameters in (ours, theirs):
        by_row = RowAdam(parameters[1:], 0.01)
        rest = Adam(parameters[:1], 0.01, by_row=by_row if parameters is ours else None)
        for rows, sample in steps:
            by_row.zero_grad(), rest.zero_grad()
            shift, history, *table = parameters
            x = shift + ops.history_bag(
                history, *histories, rows, dropout=0.3, seed=rows[0], sparse=True
            )
            rest.descend(sampled_cross_entropy(x, *table, own, rows, sample).mean())
            assert all((p.grad is None) == (parameters is ours) for p in by_row.parameters)
            by_row.step()
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


@pytest.mark.parametrize("every", [1, 7])
def test_row_adam_follows_torchs_dense_adam(every):
    """Row 0 is touched in each step, and row 1 in each `every`-th. Their gradients shrink, which a
    second moment in bfloat16 would not follow if it were rounded to the nearest."""
    ours, theirs = (torch.zeros(3, 50, requires_grad=True) for _ in range(2))
    optimizers = RowAdam([ours], 0.01), torch.optim.Adam([theirs], 0.01)
    for step in range(1, 1401):
        touched = torch.tensor([1, step % every == 0, 0])
        theirs.grad = (torch.randn(3, 50) + 1) * touched[:, None] * 0.999**step
        ours.grad = theirs.grad.to_sparse(1)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours, theirs, atol=0, rtol=0.03)
