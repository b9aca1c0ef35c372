import copy

import numpy as np
import pytest
import torch

from daga_fast import ops
from daga_fast.models.daga.sampling import Sampler
from daga_fast.ops.sampled_loss import OwnItems, Sample, reference, sampled_cross_entropy
from daga_fast.optim import Adam, RowRMSprop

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
def test_matches_float64(size, scale):
    lists = own_lists(), ROWS, Sampler(np.arange(ITEMS), size, CPU)()
    x, weight, bias = operands()
    floats = x * scale, weight, bias
    got = evaluate(lambda *t: sampled_cross_entropy(*t, *lists), floats)
    want = evaluate(lambda *t: reference(*t, *lists), [t.double() for t in floats])
    torch.testing.assert_close(got, want, atol=2e-5 * scale, rtol=1e-4)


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


def test_bad_lists_raise():
    own, sample = own_lists(), Sample(torch.arange(5), torch.zeros(5))
    bad = own._replace(items=own.items + 1)
    assert_faults("item id", lambda: sampled_cross_entropy(*operands(), bad, ROWS, sample))
    assert_faults("list", lambda: sampled_cross_entropy(*operands(), own, ROWS + 1, sample))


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
    if target.gpu:
        pytest.skip("a GPU takes the plain one")
    shift, weight, bias = operands()
    ours = [torch.nn.Parameter(t) for t in (shift, torch.randn_like(weight), weight, bias)]
    theirs, own, histories = copy.deepcopy(ours), own_lists(), item_lists([9] * 5, ITEMS)
    draw = Sampler(np.arange(ITEMS), 20, CPU)
    steps = [(ROWS.clamp(max=top), draw()) for top in (4, 0, 3, 1, 2)]
    for parameters in (ours, theirs):
        by_row = RowRMSprop(parameters[1:], 0.01)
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
