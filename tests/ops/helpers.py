import pytest
import torch

from daga_fast import ops

SIZES = [0, 1, 2, 33, 0, 3, 3, 5, 1, 9, 27, 28, 2]


def offsets_of(sizes):
    return torch.tensor([0, *sizes]).cumsum(0)


def item_lists(sizes, catalog):
    return torch.randint(catalog, (sum(sizes),)), offsets_of(sizes)


def moved(value, device):
    return value.to(device) if isinstance(value, torch.Tensor) else value


def evaluate(function, floats, weights=None):
    """The output, then each input's gradient, in float64 on the CPU."""
    leaves = [t.detach().requires_grad_() for t in floats]
    out = function(*leaves)
    if weights is None:
        weights = torch.randn(out.shape).bfloat16()
    grads = torch.autograd.grad(out, leaves, weights.to(out))
    return [t.detach().double().cpu() for t in (out, *grads)], weights


def assert_accurate(target, dtype, op, reference, floats, *args, **kwargs):
    """Against float64, the error is at most 2x plain torch's (3x for gradients), plus rounding."""

    def bound(function, device):
        fixed = [moved(a, device) for a in args]
        named = {name: moved(a, device) for name, a in kwargs.items()}
        return lambda *leaves: function(*leaves, *fixed, **named)

    floats = [t.to(dtype) for t in floats]
    exact, weights = evaluate(bound(reference, "cpu"), [t.double() for t in floats])
    plain, _ = evaluate(bound(reference, "cpu"), floats, weights)
    ours, _ = evaluate(bound(op, target.device), [t.to(target.device) for t in floats], weights)
    rounding = 2e-6 if dtype == torch.float32 else torch.finfo(dtype).eps
    for i, (got, want, rival) in enumerate(zip(ours, exact, plain, strict=True)):
        assert got.shape == want.shape
        if want.numel():
            slack = (3 if i else 2) * (rival - want).abs().max().nan_to_num(0)
            limit = slack + rounding * want.abs().max() + 1e-7
            assert (got - want).abs().max() <= limit, f"gradient {i}" if i else "output"


def assert_faults(match, call):
    """A CPU raises in the call, a GPU at the next check."""

    def run():
        call()
        ops.check_errors()

    with pytest.raises(ValueError, match=match):
        run()
