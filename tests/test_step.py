import pytest
import torch

from daga_fast import ops
from daga_fast.optim import adam
from daga_fast.training.step import Step


def assert_follows_the_rate(optimizer, device, dtype=torch.float32):
    """For an optimizer that moves by its rate under a constant gradient of 1."""
    weight = torch.nn.Parameter(torch.zeros(3, dtype=dtype, device=device))
    step = Step(lambda batch: (weight * batch).sum(), [optimizer([weight], 0.1)], weight.is_cuda)
    for share in (1, 1, 1, 1, 0.5, 0.25):
        before = weight.detach().clone()
        step.scale_rates(share)
        step(torch.ones_like(before))
        assert (before - weight).tolist() == pytest.approx([0.1 * share] * 3, rel=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])  # our Adam, and torch's
def test_a_changed_rate_reaches_later_steps(dtype):
    assert_follows_the_rate(adam, "cpu", dtype)


@pytest.mark.parametrize("optimizer", [adam, torch.optim.SGD])  # the rate as a tensor, and a number
def test_a_changed_rate_reaches_replays(gpu, optimizer):
    assert_follows_the_rate(optimizer, gpu)


def catalogue_steps(device, batches, *, static, dtype=torch.float32):
    """The losses of a model whose Triton kernels depend on the batch's length."""
    torch.manual_seed(0)
    rows, table = (torch.randn(40, 8).to(device, dtype).requires_grad_() for _ in range(2))

    def loss(ids):
        return ops.catalog_cross_entropy(rows.index_select(0, ids), table, None, ids).mean()

    step = Step(loss, [adam([rows, table], 0.1)], static)
    return [step(batch.to(device)).item() for batch in batches]


def test_a_batch_of_a_new_shape_compiles_no_kernel_in_the_capture(stand_in):
    batches = [torch.randint(40, (length,)) for length in [16] * 4 + [35] * 4]
    replayed = catalogue_steps("cuda", batches, static=True)
    assert (stand_in.captures, stand_in.replays) == (2, 4)
    assert replayed == catalogue_steps("cuda", batches, static=False)


def test_unaligned_batches_compile_no_kernel_in_the_capture(stand_in):
    """An epoch's batches are slices of one tensor, and the captured copy is aligned."""
    batches = torch.randint(40, (4, 18), device="cuda")[:, 1:]
    losses = catalogue_steps("cuda", batches, static=True)
    assert stand_in.replays == 2
    assert losses == pytest.approx(catalogue_steps("cpu", batches, static=False), rel=1e-5)


def test_replays_of_growing_batches_give_the_cpus_losses(gpu):
    batches = [torch.randint(40, (length,)) for length in [5] * 4 + [17] * 4]
    on_cpu = catalogue_steps("cpu", batches, static=False)
    assert catalogue_steps(gpu, batches, static=True) == pytest.approx(on_cpu, rel=1e-4)


def test_a_step_on_the_slow_path_is_not_captured(stand_in):
    with pytest.warns(ops.SlowPathWarning):
        losses = catalogue_steps("cuda", [torch.arange(9)] * 4, static=True, dtype=torch.float64)
    assert stand_in.captures == 0
    assert losses[-1] < losses[0]
