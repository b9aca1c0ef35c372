"""Every op under torch.func and torch.export is right, or refuses."""

import pytest
import torch
from torch import func
from torch.autograd import forward_ad

from daga_fast import ops

from .test_contract import CASES, ITEMS, OFFSETS, every_op


def scalar(case, device="cpu"):
    call = case.bound(device)
    return lambda *floats: call(*floats).sin().sum()


def eager_gradients(loss, floats):
    leaves = [t.clone().requires_grad_() for t in floats]
    return torch.autograd.grad(loss(*leaves), leaves)


@every_op
def test_grad_and_vjp(case):
    loss, floats = scalar(case), case.floats()
    want = eager_gradients(loss, floats)
    torch.testing.assert_close(func.grad(loss, tuple(range(len(floats))))(*floats), want)
    torch.testing.assert_close(func.vjp(loss, *floats)[1](torch.tensor(1.0)), want)


@every_op
def test_vmap_of_the_op_and_of_its_gradient(case):
    loss, (first, *rest) = scalar(case), case.floats()
    batch, dims = torch.stack([first, first / 2, -first], -1), (-1, *[None] * len(rest))
    each = [(one, *rest) for one in batch.unbind(-1)]
    got = func.vmap(case.bound(), dims)(batch, *rest)
    torch.testing.assert_close(got, torch.stack([case.bound()(*floats) for floats in each]))

    want = [
        torch.stack(grads) for grads in zip(*[eager_gradients(loss, f) for f in each], strict=True)
    ]
    got = func.vmap(func.grad(loss, tuple(range(len(dims)))), dims)(batch, *rest)
    torch.testing.assert_close(got, want)
    through = eager_gradients(lambda b: func.vmap(loss, dims)(b, *rest).sum(), [batch])[0]
    torch.testing.assert_close(through.movedim(-1, 0), want[0])


@every_op
def test_jacrev(case):
    call, (first, *rest) = case.bound(), case.floats()
    want = torch.autograd.functional.jacobian(lambda x: call(x, *rest), first)
    torch.testing.assert_close(func.jacrev(call)(first, *rest), want)


@every_op
def test_forward_mode_and_second_derivatives_are_refused(case):
    loss, (first, *rest) = scalar(case), case.floats()
    with pytest.raises(NotImplementedError, match="no forward-mode"):
        func.jvp(lambda x: loss(x, *rest), (first,), (first,))
    with torch.no_grad(), forward_ad.dual_level():
        loss(first, *rest)  # with no tangent there is nothing to refuse
        with pytest.raises(NotImplementedError, match="no forward-mode"):
            loss(forward_ad.make_dual(first, first), *rest)
    with pytest.raises(RuntimeError, match="no second derivative"):
        func.grad(lambda x: func.grad(loss)(x, *rest).sum())(first)
    first.requires_grad_()
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(loss(first, *rest), first, create_graph=True)


class Program(torch.nn.Module):
    def __init__(self, call):
        super().__init__()
        self.call = call

    def forward(self, offsets, items, seed, floats):
        return self.call(offsets, items, seed, *floats)


# The meaning of each float input's first dimension, where that is free.
FREE_SIZES = {
    "factor_attention": ["rows"] * 3,
    "group_pool": ["rows"],
    "discriminator_loss": ["rows", "groups"],
    "factor_mlp": ["rows"],
    "catalog_cross_entropy": ["groups", "catalog", "catalog"],
    "catalog_topk": ["groups", "catalog", "catalog"],
    "dense_block": ["rows"],
    "history_bag": ["catalog"],
}


def inputs_of(name, offsets, catalog):
    sizes = {"rows": offsets[-1], "groups": len(offsets) - 1, "catalog": catalog}
    shapes = [list(shape) for shape in CASES[name].shapes]
    for shape, meaning in zip(shapes, FREE_SIZES[name], strict=False):
        shape[0] = sizes[meaning]
    floats = [torch.randn(shape, requires_grad=True) for shape in shapes]
    return torch.tensor(offsets), torch.randint(catalog, (offsets[-1],)), torch.tensor(3), floats


@pytest.mark.parametrize("name", CASES)
def test_export_with_dynamic_shapes(name):
    dims = {meaning: torch.export.Dim(meaning) for meaning in ("rows", "groups", "catalog")}
    floats = [{0: dims[meaning]} for meaning in FREE_SIZES[name]]
    floats += [None] * (len(CASES[name].shapes) - len(floats))
    module, shapes = (
        Program(CASES[name].call),
        ({0: dims["groups"] + 1}, {0: dims["rows"]}, None, floats),
    )
    program = torch.export.export(
        module, inputs_of(name, OFFSETS, 9), dynamic_shapes=shapes
    ).module()

    other = inputs_of(name, [0, 1, 9, 9, 12, 30, 31, 40], 70)
    got, want = program(*other), module(*other)
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(*(torch.autograd.grad(t.sum(), other[-1]) for t in (got, want)))


def test_an_exported_program_refuses_forward_mode_too():
    *ids, floats = inputs_of("group_pool", OFFSETS, len(ITEMS))
    x, query = (t.detach() for t in floats)
    program = torch.export.export(Program(CASES["group_pool"].call), (*ids, [x, query])).module()
    with pytest.raises(NotImplementedError, match="no forward-mode"):
        func.jvp(lambda x: program(*ids, [x, query]), (x,), (x,))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx_is_refused(tmp_path, dynamo):
    pytest.importorskip("onnxscript")

    class Pool(torch.nn.Module):
        def forward(self, x):
            return ops.group_pool(x, torch.tensor([0, 2]), mode="mean")

    with pytest.raises(RuntimeError, match="group_pool has no ONNX form"):
        torch.onnx.export(Pool(), (torch.ones(2, 1, 3),), tmp_path / "pool.onnx", dynamo=dynamo)
