import copy

import pytest
import torch

from daga_fast import InputError, ops
from daga_fast.optim import Adam

ITEMS, WIDTH = 250, 21


def tables():
    shapes = (ITEMS, WIDTH), (ITEMS, WIDTH), (ITEMS,), (9000,)
    return [torch.nn.Parameter(torch.randn(shape) / 3) for shape in shapes]


def loss_of(parameters, rows, use):
    history, weight, bias, other = parameters
    generator = torch.Generator().manual_seed(rows)
    items = torch.randint(ITEMS, (3 * rows,), generator=generator)
    x = ops.history_bag(history, items, torch.arange(rows + 1) * 3, torch.arange(rows))
    weight = history if use == "tied" else weight
    loss = ops.catalog_cross_entropy(x, weight, None if use == "no bias" else bias, items[:rows])
    loss = loss.mean() + other.square().mean()
    if use == "twice":
        return loss + ops.catalog_cross_entropy(x, weight, bias, items[-rows:]).mean()
    return loss + weight.square().mean() + bias.sum() if use == "penalised" else loss


@pytest.mark.parametrize("use", ["once", "no bias", "twice", "tied", "penalised"])
def test_steps_equal_torchs_adam(target, use):
    if target.gpu:
        pytest.skip("a GPU has torch's fused Adam")
    ours = tables()
    theirs = copy.deepcopy(ours)
    fused, plain = Adam(ours, 0.01), torch.optim.Adam(theirs, 0.01)
    for rows in (40, 600, 3, 41):
        fused.zero_grad(), plain.zero_grad()
        fused.descend(loss_of(ours, rows, use))
        assert (ours[0].grad is None) == (use != "tied")
        loss_of(theirs, rows, use).backward()
        plain.step()
    torch.testing.assert_close(ours, theirs, atol=2e-5, rtol=0)
    torch.testing.assert_close(*(o.state_dict()["state"] for o in (fused, plain)))


def test_a_plain_backward_pass_moves_no_table():
    parameters = tables()
    before = copy.deepcopy(parameters)
    Adam(parameters, 0.01)
    loss_of(parameters, 5, "once").backward()
    torch.testing.assert_close(parameters, before, atol=0, rtol=0)
    assert all(p.grad is not None for p in parameters)


def test_state_of_another_shape_is_refused():
    parameters = tables()
    adam = Adam(parameters, 0.01)
    adam.descend(loss_of(parameters, 5, "once"))
    with pytest.raises(InputError, match="does not fit"):
        Adam(parameters[::-1], 0.01).load_state_dict(adam.state_dict())
