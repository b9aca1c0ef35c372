"""The boundary to the kernels: checked arguments, the slow path, buffers and forks."""

import multiprocessing
import sys
from types import SimpleNamespace

import pytest
import torch
from torch._subclasses import FakeTensorMode

from daga_fast import ops
from daga_fast.runtime import Fault, GpuBackend, backend_of, buffers, toolchain
from daga_fast.runtime.gpu import OP_LANGUAGES

from .helpers import assert_faults
from .test_contract import CASES, assert_same, every_op


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: {"offsets": a["offsets"].int()}, "offsets cannot be torch.int32"),
        (lambda a: {"pooled": a["pooled"].bfloat16()}, "pooled cannot be torch.bfloat16"),
        (lambda a: {"pooled": a["pooled"][:1]}, r"pooled must be \[2, 2, 2\], not \[1, 2, 2\]"),
        (lambda a: {"x": a["x"].mT}, "x must be contiguous"),
        (lambda a: {"x": None}, "x must be a tensor"),
        (lambda a: {"mode": "sum"}, "mode cannot be sum"),
        (lambda a: {"scale": 2}, "scale is not one of its arguments"),
    ],
)
def test_an_entry_point_checks_its_arguments(target, change, message):
    x = torch.ones(3, 2, 2, device=target.device)
    offsets = torch.tensor([0, 1, 3], device=x.device)
    outputs = {"weights": x.new_empty(0, 2), "pooled": x.new_empty(2, 2, 2)}
    arguments = {"x": x, "query": None, "offsets": offsets, "mode": "mean", **outputs}
    backend_of(x.device).launch("pool_forward", **arguments)
    assert outputs["pooled"].flatten().tolist() == [1] * 8
    with pytest.raises(TypeError, match=message):
        backend_of(x.device).launch("pool_forward", **arguments | change(arguments))


def test_an_entry_point_refuses_a_missing_argument_and_another_device():
    cpu = backend_of(torch.device("cpu"))
    with pytest.raises(TypeError, match="x is missing"):
        cpu.launch("pool_forward")
    with pytest.raises(TypeError, match="x is on meta, not cpu"):
        cpu.launch("pool_forward", x=torch.ones(3, 2, 2, device="meta"))


def test_the_triton_kernels_use_the_same_fault_codes(gpu):
    lists = pytest.importorskip("daga_fast.kernels.lists")
    assert [getattr(lists, fault.name).value for fault in Fault] == list(Fault)


def no_toolkit(patch, device):
    patch.delitem(sys.modules, "daga_fast._cuda")
    patch.setattr(
        toolchain.importlib.util, "find_spec", lambda name: None if "cuda" in name else name
    )
    return "CUDA", "install the CUDA toolkit"


def old_driver(patch, device):
    problem = "the provided PTX was compiled with an unsupported toolchain"
    backend_of(device).module = SimpleNamespace(driver_problem=lambda index: problem)
    return "CUDA", "unsupported toolchain.*update the NVIDIA driver"


def turing(patch, device):
    patch.setattr(torch.cuda, "get_device_capability", lambda device=None: (7, 5))
    return "Triton", "needs compute capability 8.0, and this GPU has 7.5"


def no_compiler(patch, device):
    patch.setenv("CC", "no-such-compiler")
    return "Triton", "needs a C compiler"


def no_python_headers(patch, device):
    def fail():
        raise RuntimeError("Python.h: No such file or directory")

    triton = sys.modules["triton"]
    patch.setenv("TRITON_INTERPRET", "0")
    patch.setattr(
        triton.runtime, "driver", SimpleNamespace(active=SimpleNamespace(get_current_target=fail))
    )
    return "Triton", "Python.h.*Python's headers"


@pytest.mark.parametrize("lack", [no_toolkit, old_driver, turing, no_compiler, no_python_headers])
def test_what_a_gpu_lacks_is_named_and_the_results_are_right(stand_in, lack):
    device = torch.device("cuda", 0)
    with pytest.MonkeyPatch.context() as patch:
        language, message = lack(patch, device)
        lacking = {op for op in CASES if "plain PyTorch" in ops.kernel_report()[op]["cuda"]}
    assert lacking == {op for op in CASES if OP_LANGUAGES[op] == language}
    for name in lacking - {"discriminator_loss"}:  # whose reference draws other negatives
        case, floats = CASES[name], CASES[name].floats()
        with pytest.warns(ops.SlowPathWarning, match=message):
            assert_same(
                case.bound(),
                case.bound(device),
                floats,
                [t.to(device) for t in floats],
                atol=1e-5,
                rtol=1e-5,
            )


def test_an_op_that_fails_the_self_check_takes_the_slow_path(stand_in, monkeypatch):
    device, calls = torch.device("cuda", 0), []
    call, floats = CASES["group_pool"].bound(device), CASES["group_pool"].floats(device)

    def check(device):
        calls.append((torch.is_grad_enabled(), call(*floats)))
        return {"group_pool": "it failed its check"}

    monkeypatch.setattr(GpuBackend, "self_check", check)
    with torch.no_grad(), pytest.warns(ops.SlowPathWarning, match="it failed its check"):
        results = [call(*floats), call(*floats)]
    assert len(calls) == 1
    assert calls[0][0]
    torch.testing.assert_close(results, [calls[0][1]] * 2)


def test_tracing_as_the_first_use_of_a_gpu_leaves_a_real_flag(stand_in):
    device = torch.device("cuda", 0)
    with FakeTensorMode():  # as in torch.export
        assert backend_of(device).declines("group_pool", torch.float32) is None
    assert type(backend_of(device).flag) is torch.Tensor
    call = CASES["group_pool"].bound(device, offsets=[0, 2, 2, 5, 99])
    assert_faults("offsets", lambda: call(*CASES["group_pool"].floats(device)))


@every_op
def test_torchs_default_dtype_changes_nothing(target, case):
    call, floats = case.bound(target.device), case.floats(target.device)

    def run():
        leaves = [t.clone().requires_grad_() for t in floats]
        return (out := call(*leaves)), torch.autograd.grad(out.sum(), leaves)

    want = run()
    torch.set_default_dtype(torch.float64)
    try:
        got = run()
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(got, want)


def test_a_pooled_buffer_is_not_lent_twice():
    first = buffers.empty(torch.zeros(1), (1 << 20,))
    address, view = first.data_ptr(), first[5:]
    del first
    assert buffers.empty(view, (1 << 20,)).data_ptr() != address
    del view
    assert buffers.empty(torch.zeros(1), (1 << 20,)).data_ptr() == address


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_child_answers():
    x, table = torch.randn(2000, 80), torch.randn(3000, 80)

    def answer():  # large enough for torch's threads, ours and the pool of buffers
        return ops.catalog_topk(x.tanh(), table, None, 100)[1]

    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        want = answer()
        child = multiprocessing.get_context("fork").Process(
            target=lambda: sys.exit(not answer().equal(want))
        )
        with buffers._lock:
            child.start()
        child.join(120)
        child.kill()
    finally:
        torch.set_num_threads(threads)
    assert child.exitcode == 0
