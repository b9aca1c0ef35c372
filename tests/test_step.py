import pytest
import torch

from daga_fast.optim import adam
from daga_fast.training.step import Step

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])  # on a CPU: our Adam, and torch's
def test_a_changed_rate_reaches_later_steps_and_replays(dtype):
    weight = torch.nn.Parameter(torch.zeros(3, dtype=dtype, device=DEVICE))
    step = Step(lambda batch: (weight * batch).sum(), [adam([weight], 0.1)], DEVICE == "cuda")
    for share in (1, 1, 1, 1, 0.5, 0.25):
        before = weight.detach().clone()
        step.scale_rates(share)
        step(torch.ones_like(before))
        # Under a constant gradient, Adam moves by its rate.
        assert (before - weight).tolist() == pytest.approx([0.1 * share] * 3, rel=1e-4)
