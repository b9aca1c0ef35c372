"""What every op promises, whatever it computes."""

from collections.abc import Callable
from dataclasses import dataclass

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from daga_fast import ops

from .helpers import assert_faults, evaluate

OFFSETS = [0, 2, 2, 5, 6]
ITEMS = [1, 0, 4, 4, 2, 3]


@dataclass
class Case:
    shapes: list
    call: Callable  # (offsets, items, seed, *floats)

    def floats(self, device="cpu", dtype=torch.float32):
        return [torch.randn(shape, device=device, dtype=dtype) / 2 for shape in self.shapes]

    def bound(self, device="cpu", offsets=OFFSETS, items=ITEMS, ids=torch.int64):
        fixed = [torch.tensor(v, device=device, dtype=ids) for v in (offsets, items)]
        seed = torch.tensor(3, device=device)
        return lambda *floats: self.call(*fixed, seed, *floats)


CATALOG = [(4, 3), (9, 3), (9,)]
CASES = {
    "factor_attention": Case(
        [(7, 2, 2, 3)] * 3, lambda o, i, s, *t: ops.factor_attention(*t, o, dropout=0.2, seed=s)
    ),
    "group_pool": Case([(7, 2, 3), (2, 3)], lambda o, i, s, x, q: ops.group_pool(x, o, q)),
    "discriminator_loss": Case(
        [(6, 2, 3), (4, 2, 3), (2, 3, 3)],
        lambda o, i, s, *t: ops.discriminator_loss(*t, o, i, seed=s),
    ),
    "factor_mlp": Case(
        [(5, 2, 3), (2, 3, 4), (2, 4), (2, 4, 5), (2, 5)], lambda o, i, s, *t: ops.factor_mlp(*t)
    ),
    "catalog_cross_entropy": Case(CATALOG, lambda o, i, s, *t: ops.catalog_cross_entropy(*t, i, o)),
    "catalog_topk": Case(CATALOG, lambda o, i, s, *t: ops.catalog_topk(*t, 2, i, o)[0]),
    "dense_block": Case(
        [(5, 3), (3, 3), *[(3,)] * 4],
        lambda o, i, s, *t: ops.dense_block(*t, residual=True, dropout=0.2, seed=s),
    ),
    "history_bag": Case(
        [(9, 3)],
        lambda o, i, s, t: ops.history_bag(t, i, o, torch.arange(4).to(o), dropout=0.2, seed=s),
    ),
}
every_op = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def cases(*names):
    return pytest.mark.parametrize("case", [CASES[name] for name in names], ids=names)


def assert_same(first, second, floats, other_floats=None, **tolerance):
    want, weights = evaluate(first, floats)
    got, _ = evaluate(second, other_floats or floats, weights)
    torch.testing.assert_close(got, want, **(tolerance or {"atol": 0, "rtol": 0}))


def test_every_op_is_covered():
    assert set(CASES) == set(ops.kernel_report())


@every_op
def test_float64_warns_and_takes_the_reference_which_passes_gradcheck(case):
    floats = [t.requires_grad_() for t in case.floats(dtype=torch.float64)]
    with pytest.warns(ops.SlowPathWarning, match="float64"):
        assert torch.autograd.gradcheck(case.bound(), floats)


@every_op
@pytest.mark.parametrize("device", ["cpu", *["cuda"] * torch.cuda.is_available()])
def test_opcheck(case, device):
    calls = []

    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if op.namespace == "daga_fast":
                calls.append((op, args))
            return op(*args, **(kwargs or {}))

    with Record():
        evaluate(case.bound(device), case.floats(device))
    (forward, args), *backward = calls
    assert set(torch.library.opcheck(forward, args).values()) == {"SUCCESS"}
    for op, args in backward:
        args = [a.detach() if isinstance(a, torch.Tensor) else a for a in args]
        torch.library.opcheck(op, args, test_utils=("test_schema", "test_faketensor"))


@every_op
def test_compiles_as_one_graph(case):
    torch.compiler.reset()
    call = case.bound()
    assert_same(call, torch.compile(call, fullgraph=True, backend="aot_eager"), case.floats())


@every_op
def test_the_registered_op_agrees_with_the_direct_call(case):
    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            return op(*args, **(kwargs or {}))

    def watched(*floats):
        with Watch():
            return case.bound()(*floats)

    assert_same(case.bound(), watched, case.floats())


def test_inductor_compiles_all_ops_together():
    calls = [(case.bound(), len(case.shapes)) for case in CASES.values()]

    def total(*floats):
        result, start = 0, 0
        for call, count in calls:
            result, start = result + call(*floats[start : start + count]).sum(), start + count
        return result

    floats = [t for case in CASES.values() for t in case.floats()]
    assert_same(total, torch.compile(total, fullgraph=True), floats, atol=1e-5, rtol=1e-5)


@every_op
def test_any_strides_and_int32_ids(target, case):
    floats = case.floats(target.device)
    strided = [torch.stack([t, t], -1)[..., 0] for t in floats]
    narrow = case.bound(target.device, ids=torch.int32)
    assert_same(case.bound(target.device), narrow, floats, strided, atol=1e-6, rtol=1e-6)


@every_op
def test_a_stride_0_gradient(target, case):
    call = case.bound(target.device)
    floats = [t.requires_grad_() for t in case.floats(target.device)]
    out = call(*floats)
    want = torch.autograd.grad(out, floats, torch.ones_like(out))
    torch.testing.assert_close(torch.autograd.grad(call(*floats).sum(), floats), want)


@every_op
def test_autocast(target, case):
    call = case.bound(target.device)
    mixed = torch.autocast(target.device, torch.bfloat16)(call)
    assert_same(call, mixed, case.floats(target.device), atol=0.04, rtol=0.04)


@cases(*(name for name in CASES if name not in ("factor_mlp", "dense_block")))
@pytest.mark.parametrize(
    "offsets",
    [[1, 2, 2, 5, 6], [0, 3, 2, 5, 6], [0, 2, 2, 5, 99], [0, -4, 2, 5, 6], [0, 2**62, 2, 5, 6]],
)
def test_bad_offsets_raise(target, case, offsets):
    call = case.bound(target.device, offsets)
    assert_faults("offsets", lambda: evaluate(call, case.floats(target.device)))


@cases("catalog_cross_entropy", "catalog_topk", "history_bag")
@pytest.mark.parametrize("item", [-1, 9, 2**40])
def test_bad_items_raise(target, case, item):
    call = case.bound(target.device, items=[*ITEMS[:-1], item])
    assert_faults("item id", lambda: evaluate(call, case.floats(target.device)))


def test_a_row_of_no_list_raises(target):
    x, weight, bias = CASES["catalog_topk"].floats(target.device)
    targets, rows = (torch.tensor(v, device=target.device) for v in (ITEMS, [0, 1, 6, 2]))
    assert_faults("list", lambda: ops.catalog_cross_entropy(x, weight, bias, targets, rows=rows))


@every_op
def test_bad_shapes_raise(case):
    first, *rest = case.floats()
    with pytest.raises(ValueError, match="must be"):
        case.bound()(first[None], *rest)
    with pytest.raises(TypeError, match="floating point"):
        case.bound()(first.long(), *rest)


def test_threads_repeat_their_result():
    offsets = torch.randint(40, (200,)).cumsum(0)
    offsets -= offsets[0].item()
    rows = int(offsets[-1])
    items = torch.randint(3000, (rows,))
    seed = torch.tensor(1)
    for name, shapes in {
        "factor_attention": [(rows, 4, 2, 8)] * 3,
        "group_pool": [(rows, 4, 8), (4, 8)],
        "discriminator_loss": [(rows, 4, 8), (199, 4, 8), (4, 8, 8)],
        "factor_mlp": [(rows, 2, 8), (2, 8, 8), (2, 8), (2, 8, 8), (2, 8)],
        "catalog_cross_entropy": [(199, 8), (3000, 8), (3000,)],
        "dense_block": [(rows, 8), (8, 8), *[(8,)] * 4],
    }.items():
        call = lambda *floats, name=name: CASES[name].call(offsets, items, seed, *floats)  # noqa: E731
        for _ in range(3):
            assert_same(call, call, [torch.randn(shape) for shape in shapes])


@every_op
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_graph_capture(case):
    call = case.bound("cuda")
    if case is CASES["history_bag"]:
        ids = [torch.tensor(v, device="cuda") for v in (ITEMS, OFFSETS, [0, 1, 2, 3])]
        call = lambda table: ops.history_bag(table, *ids)  # noqa: E731
    sample = tuple(t.requires_grad_() for t in case.floats("cuda"))
    graphed = torch.cuda.make_graphed_callables(call, sample)
    assert_same(call, graphed, case.floats("cuda"), atol=1e-6, rtol=1e-6)
