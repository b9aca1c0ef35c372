import pytest
import torch
from torch.nn.functional import cross_entropy

from daga_fast.ops import catalog, catalog_cross_entropy, catalog_loss, catalog_topk, topk

from .helpers import assert_accurate, assert_faults, item_lists, moved


def operands(rows, items, width, scale=1.0):
    return [torch.randn(rows, width) * scale, torch.randn(items, width) / 3, torch.randn(items)]


def check_loss(target, dtype, floats, *lists, **options):
    functions = catalog_cross_entropy, catalog_loss.reference
    assert_accurate(target, dtype, *functions, floats, *lists, **options)


@pytest.fixture
def little_scratch(monkeypatch):
    monkeypatch.setattr(catalog, "SCRATCH_BYTES", 0)
    monkeypatch.setattr(pytest.importorskip("daga_fast.kernels.catalog"), "SCRATCH_BYTES", 0)


@pytest.mark.parametrize("shape", [(37, 301, 48), (1, 1, 1), (3, 97, 7), (70, 193, 33), (0, 9, 4)])
def test_loss_matches_float64(target, dtype, shape):
    sizes = [(0, 1, 2, 33)[(r + 1) % 4] for r in range(shape[0])]
    check_loss(target, dtype, operands(*shape), *item_lists(sizes, shape[1]))


@pytest.mark.usefixtures("little_scratch")
def test_loss_with_recomputed_logits(target, dtype):
    check_loss(target, dtype, operands(21, 300, 9), *item_lists([3] * 21, 300))


def test_loss_over_several_blocks_of_rows(target, dtype, monkeypatch):
    kernels = pytest.importorskip("daga_fast.kernels.catalog")
    monkeypatch.setattr(kernels, "BLOCK_ROWS", 16)
    monkeypatch.setattr(kernels, "SCRATCH_BYTES", 0)
    rows = 40 if target.gpu else 1100
    check_loss(target, dtype, operands(rows, 200, 5), torch.randint(200, (rows,)))


@pytest.mark.parametrize(("boost", "repeats"), [(12, 1), (12, 3), (0, 1000), (4, 1000)])
def test_a_half_precision_gradient_survives_cancellation(target, boost, repeats):
    """A boost of 12 gives the target a probability near 0.998."""
    x, weight, bias = (t.to(target.half).double() for t in operands(4, 200, 16, 0.3))
    bias[7] += boost
    lists = torch.full((4 * repeats,), 7), torch.arange(5) * repeats

    def gradients(function, x, *table):
        leaves = [t.requires_grad_() for t in (x, *table)]
        loss = function(*leaves, *(t.to(x.device) for t in lists)).mean()
        return [t.cpu().double() for t in torch.autograd.grad(loss, leaves)]

    tables = (t.to(target.device, torch.float32) for t in (weight, bias))
    got = gradients(catalog_cross_entropy, x.to(target.device, target.half), *tables)
    want = gradients(catalog_loss.reference, x, weight, bias)
    for name, ours, exact in zip(("x", "weight", "bias"), got, want, strict=True):
        assert (ours - exact).norm() < 0.01 * exact.norm(), name


def test_loss_with_extreme_logits(target):
    check_loss(target, torch.float32, operands(9, 200, 8, 3000), *item_lists([2] * 9, 200))


@pytest.mark.parametrize("gap", [-1e4, -60, -45, 45, 1e4])
def test_loss_with_targets_far_from_the_other_logits(target, dtype, gap):
    x, weight, bias = operands(40, 300, 8)
    bias[200:] += gap
    check_loss(target, dtype, [x, weight, bias], torch.randint(200, 300, (40,)))


def test_loss_with_items_ruled_out(target, dtype):
    x, weight, bias = operands(7, 300, 8)
    bias[:150] = -torch.inf
    check_loss(target, dtype, [x, weight, bias], torch.randint(150, 300, (7,)))


@pytest.mark.parametrize("shape", [(600, 2500, 300), (514, 1300, 16)])
@pytest.mark.parametrize("scratch", [0, catalog.SCRATCH_BYTES])
def test_loss_over_many_slabs_and_narrow_blocks(target, dtype, shape, scratch, monkeypatch):
    if target.name == "gpu-on-host":
        pytest.skip("too large for the interpreter")
    monkeypatch.setattr(catalog, "SCRATCH_BYTES", scratch)
    check_loss(target, dtype, operands(*shape, 0.3), *item_lists([2] * shape[0], shape[1]))


def test_a_bias_trains_by_itself(target):
    x, weight, bias = (t.to(target.device) for t in operands(3, 20, 4))
    labels, bias = torch.tensor([1, 1, 5], device=target.device), bias.requires_grad_()
    ours = catalog_cross_entropy(x, weight, bias, labels).mean()
    plain = cross_entropy(x @ weight.T + bias, labels)
    torch.testing.assert_close(*(torch.autograd.grad(loss, bias) for loss in (ours, plain)))


def test_loss_with_selected_lists_and_no_bias(target):
    def without_bias(function):
        return lambda x, weight, *lists, rows: function(x, weight, None, *lists, rows=rows)

    functions = map(without_bias, (catalog_cross_entropy, catalog_loss.reference))
    floats, lists = operands(4, 50, 8)[:2], item_lists([2000, 0, 3], 50)
    rows = torch.tensor([2, -1, 0, 2])
    assert_accurate(target, torch.float32, *functions, floats, *lists, rows=rows)


def test_a_float32_table_serves_half_precision_rows(target):
    x, weight, bias = (t.to(target.half).float().to(target.device) for t in operands(20, 99, 16))
    labels = torch.randint(99, (20,), device=target.device)
    weight.requires_grad_()
    ours = catalog_cross_entropy(x.to(target.half), weight, bias, labels)
    plain = cross_entropy(x @ weight.T + bias, labels, reduction="none")
    torch.testing.assert_close(ours, plain)
    got, want = (torch.autograd.grad(loss.sum(), weight)[0] for loss in (ours, plain))
    torch.testing.assert_close(got, want, atol=0.03, rtol=0.01)


@pytest.mark.parametrize(
    ("rows", "items", "k"), [(1, 700, 5), (3, 40, 50), (20, 300, 1), (150, 200, 20), (0, 9, 2)]
)
@pytest.mark.usefixtures("little_scratch")
def test_topk_is_exact_with_ties_and_exclusions(target, dtype, rows, items, k):
    rows = min(rows, 24) if target.name == "gpu-on-host" else rows
    # Small integers: every dtype computes the same scores, and many of them tie.
    x, weight, bias = ((t * 2).round() for t in operands(rows, items, 9))
    bias[::7] = -torch.inf
    args = [weight, bias, k, *item_lists([(0, 30, 2)[r % 3] for r in range(rows)], items)]
    scores, found = catalog_topk(
        x.to(target.device, dtype), *(moved(a, target.device) for a in args)
    )
    want_scores, want = topk.reference(x, *args)
    assert found.cpu().equal(want)
    assert scores.cpu().equal(want_scores)


@pytest.mark.parametrize("spread", [0, 1, 40])
def test_topk_over_many_tiles(target, dtype, spread):
    if target.name == "gpu-on-host":
        pytest.skip("too large for the interpreter")
    args = [(t * spread).round().clamp(-200, 200) for t in operands(70, 4001, 3)]
    got = catalog_topk(
        args[0].to(target.device, dtype), *(t.to(target.device) for t in args[1:]), 20
    )
    torch.testing.assert_close(got, topk.reference(*args, 20), check_device=False, atol=0, rtol=0)


def test_topk_with_boosts(target):
    lists, boosts = item_lists([40, 0, 9], 200), torch.randint(-20, 20, (49,)).float()
    args = [*((t * 2).round() for t in operands(3, 200, 4)), 10, *lists]
    got = catalog_topk(*(moved(a, target.device) for a in args), boosts=boosts.to(target.device))
    torch.testing.assert_close(got, topk.reference(*args, boosts=boosts), check_device=False)


@pytest.mark.parametrize("seed", range(12))
def test_pruning_changes_no_result(target, seed):
    if target.name == "gpu-on-host":
        pytest.skip("too large for the interpreter")
    torch.manual_seed(seed)
    items, k = (3001, 40)[seed % 4 == 3], (1, 10, 60)[seed % 3]
    x, weight, bias = ((t * 2).round() for t in operands(12, items, 11))
    x *= torch.tensor([0, 1, 8]).repeat(4)[:, None]  # from all skipped to none
    bias[::7] = -torch.inf
    offsets = torch.tensor([0, 200, 200, 200, 0, 0, 0, 5, 5, 5, 90, 90, 90]).cumsum(0)
    listed = torch.randint(items, (int(offsets[-1]),))  # with repeats
    boosts = torch.randint(-20, 60, listed.shape).float()
    boosts[::9] = -torch.inf
    args = [x, weight, bias, k, listed, offsets]
    got = topk.pruned_topk(*(moved(a, target.device) for a in [*args, boosts, weight.norm(dim=1)]))
    want = topk.reference(*args, boosts=boosts)
    torch.testing.assert_close(got, want, check_device=False, atol=0, rtol=0)


def test_pruning_skips_what_cannot_win_but_never_a_nan(target):
    if target.name in ("cuda", "gpu-on-host"):
        pytest.skip("only the CPU prunes")
    x, weight, bias = operands(1, 1000, 8)
    lists = torch.tensor([5, 9]), torch.tensor([0, 2]), torch.tensor([100.0, 200.0])
    norms = weight.norm(dim=1)
    weight[500] = torch.nan  # an error if it were read
    assert topk.pruned_topk(x, weight, bias, 2, *lists, norms)[1].tolist() == [[9, 5]]
    assert_faults("NaN", lambda: topk.pruned_topk(x, weight, bias, 2, *lists, weight.norm(dim=1)))


def test_topk_of_rising_scores(target):
    weight = torch.arange(3000.0, device=target.device)[:, None]
    assert catalog_topk(weight[1:2], weight, None, 3)[1].tolist() == [[2999, 2998, 2997]]


def test_topk_scores_have_gradients(target):
    ours, plain = (lambda *args, f=f: f(*args)[0] for f in (catalog_topk, topk.reference))
    assert_accurate(target, torch.float32, ours, plain, operands(5, 90, 8), 4)


def test_a_nan_score_is_an_error(target):
    x, weight, bias = (t.to(target.device) for t in operands(2, 300, 4))
    weight[250] = torch.nan
    assert_faults("NaN", lambda: catalog_topk(x, weight, bias, 3))
