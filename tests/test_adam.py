import copy
import subprocess
import sys
import weakref

import pytest
import torch

from daga_fast import InputError, ops
from daga_fast.optim import Adam, adam
from daga_fast.runtime import backend_of

ITEMS, WIDTH = 250, 21


def tables(device="cpu"):
    shapes = (ITEMS, WIDTH), (ITEMS, WIDTH), (ITEMS,), (9000,), (3, 7)
    return [torch.nn.Parameter(torch.randn(shape, device=device) / 3) for shape in shapes]


def loss_of(parameters, rows, use, dtype=torch.float32):
    history, weight, bias, other, query = parameters
    generator, device = torch.Generator().manual_seed(rows), history.device
    items = torch.randint(ITEMS, (6 * rows,), generator=generator).to(device)
    steps = torch.arange(2 * rows + 1, device=device)
    members = ops.history_bag(history, items, steps * 3, steps[:-1]).view(-1, 3, 7)
    x = ops.group_pool(members, steps[::2], query).flatten(1).to(dtype)
    weight = history if use == "tied" else weight.detach() if use == "frozen" else weight
    loss = ops.catalog_cross_entropy(x, weight, None if use == "no bias" else bias, items[:rows])
    loss = loss.mean() + other.square().mean()
    if use == "twice":
        return loss + ops.catalog_cross_entropy(x, weight, bias, items[-rows:]).mean()
    return loss + weight.square().mean() + bias.sum() if use == "penalised" else loss


@pytest.mark.parametrize("use", ["once", "no bias", "twice", "tied", "penalised", "frozen"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_steps_equal_torchs_adam(target, use, dtype):
    ours = tables(target.device)
    theirs, epsilon = copy.deepcopy(ours), 1e-3 if use == "no bias" else 1e-8
    fused, plain = (
        Adam(ours, 0.01, epsilon),
        torch.optim.Adam(theirs, 0.01, eps=epsilon, foreach=False),
    )
    for rows in (70, 3) if target.gpu else (40, 600, 3, 41):
        fused.zero_grad(), plain.zero_grad()
        fused.descend(loss_of(ours, rows, use, dtype))
        assert (ours[0].grad is None) == (use != "tied")
        if use == "once" and dtype == torch.bfloat16:
            assert ours[1].grad is None
        loss_of(theirs, rows, use, dtype).backward()
        plain.step()
        if dtype == torch.bfloat16:  # whose rounding would magnify the last bit in the next step
            torch.testing.assert_close(ours, theirs, atol=2e-6, rtol=0)
            for own, other in zip(ours, theirs, strict=True):
                other.detach().copy_(own.detach())
    torch.testing.assert_close(ours, theirs, atol=2e-5, rtol=0)
    states = (optimizer.state_dict()["state"] for optimizer in (fused, plain))
    torch.testing.assert_close(*states, check_device=False)


def test_more_parameters_than_one_launch_takes(target):
    ours = [torch.nn.Parameter(torch.randn(n, device=target.device)) for n in range(0, 1300, 10)]
    theirs = copy.deepcopy(ours)
    for parameters, optimizer in (
        (ours, Adam(ours, 0.1)),
        (theirs, torch.optim.Adam(theirs, 0.1, foreach=False)),
    ):
        for _ in range(3):
            optimizer.zero_grad()
            torch.cat(parameters).sin().sum().backward()
            optimizer.step()
    torch.testing.assert_close(ours, theirs)


def test_a_gpu_without_our_kernels_gets_torchs_adam(stand_in):
    backend_of(torch.device("cuda")).missing["adam"] = "it was not built"
    with pytest.warns(ops.SlowPathWarning, match="it was not built"):
        assert type(adam(tables("cuda"), 0.01)) is torch.optim.Adam


def test_a_step_frees_its_activations(target):
    history, weight, *_ = parameters = tables(target.device)
    ids = torch.arange(5, device=target.device)
    x = ops.history_bag(history, ids, ids, ids[:4]).bfloat16()
    alive = weakref.ref(x)
    Adam(parameters, 0.01).descend(ops.catalog_cross_entropy(x, weight, None, ids[:4]).sum())
    del x
    assert alive() is None


def test_a_plain_backward_pass_moves_no_table():
    parameters = tables()
    before = copy.deepcopy(parameters)
    Adam(parameters, 0.01)
    loss_of(parameters, 5, "once").backward()
    torch.testing.assert_close(parameters, before, atol=0, rtol=0)
    assert all(p.grad is not None for p in parameters)


def test_state_of_another_shape_is_refused():
    parameters = tables()
    optimizer = Adam(parameters, 0.01)
    optimizer.descend(loss_of(parameters, 5, "once"))
    with pytest.raises(InputError, match="does not fit"):
        Adam(parameters[::-1], 0.01).load_state_dict(optimizer.state_dict())


def test_training_does_not_import_torchs_compiler():
    program = """
import sys, torch
from daga_fast.optim import adam
weight = torch.nn.Parameter(torch.ones(3))
optimizer = adam([weight], 0.1)
optimizer.descend(weight.sum())
optimizer.load_state_dict(optimizer.state_dict())
sys.exit("torch._dynamo" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
