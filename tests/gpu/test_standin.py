"""Faults that a GPU would not let pass, planted to show that the stand-in does not either."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from daga_fast import ops

from .standin import CUDA, CaptureError, MixedDevicesError, stand_in_gpu


def captured(work):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = work()
    return graph, result


@pytest.fixture
def x(stand_in):
    return torch.arange(4.0, device="cuda")


def test_results_views_and_gradients_stay_on_the_device(x):
    layer = torch.nn.Linear(4, 2).to("cuda")
    y = layer(x)[1:] * torch.tensor(2.0)  # a host tensor with no dimensions is a number
    y.sum().backward()
    assert {t.device for t in (y, layer.weight.grad, x.new_zeros(2), x.long())} == {CUDA}
    assert x.cpu().numpy().tolist() == [0, 1, 2, 3]


def test_a_gradient_goes_back_to_the_host(stand_in):
    leaf = torch.ones(2, requires_grad=True)
    leaf.to("cuda").sum().backward()
    assert leaf.grad.is_cpu


def test_torch_is_as_before_afterwards():
    before = torch.cuda.is_available, torch.zeros, torch.Tensor.to
    with stand_in_gpu():
        x = torch.zeros(1, device="cuda")
    assert (torch.cuda.is_available, torch.zeros, torch.Tensor.to) == before
    assert x.is_cpu


MIXED = {
    "add": lambda x: x + torch.ones(4),
    "product": lambda x: torch.ones(2, 4) @ x,
    "cat": lambda x: torch.cat([x, torch.ones(1)]),
    "index_select": lambda x: x.index_select(0, torch.tensor([1])),
    "index of a host tensor": lambda x: torch.ones(4)[x.long()],
    "sum into a host scalar": lambda x: torch.zeros(()).add_(x.sum()),
    "from NumPy": lambda x: x * torch.from_numpy(torch.ones(4).numpy()),
    "to NumPy": lambda x: x.numpy(),
    "layer left on the host": lambda x: torch.nn.Linear(4, 1)(x),
    "in another thread": lambda x: ThreadPoolExecutor(1).submit(x.add, torch.ones(4)).result(),
}


@pytest.mark.parametrize("mix", MIXED.values(), ids=MIXED)
def test_host_and_device_tensors_do_not_mix(x, mix):
    with pytest.raises(MixedDevicesError):
        mix(x)


def test_a_triton_kernel_takes_no_host_memory(x):
    from .planted import fill_kernel

    with pytest.raises(MixedDevicesError, match="fill_kernel"):
        fill_kernel[(1,)](torch.zeros(4), 4)


WAITS = {
    "item": lambda x: x.sum().item(),
    "branch": lambda x: bool(x[0] > 0),
    "tolist": lambda x: x.tolist(),
    "download": lambda x: x.cpu(),
    "upload": lambda x: torch.ones(4).to(x),
    "copy": lambda x: x.copy_(torch.ones(4)),
    "constant": lambda x: x.new_tensor([1.0]),
    "mask": lambda x: x[x > 1],
    "list of indices": lambda x: x[[0, 2]],
    "nonzero": lambda x: x.nonzero(),
    "unique": lambda x: x.unique(),
    "repeat_interleave": lambda x: x.repeat_interleave(x.long()),
    "synchronize": lambda x: torch.cuda.synchronize(),
}


@pytest.mark.parametrize("wait", WAITS.values(), ids=WAITS)
def test_a_wait_is_counted_and_cannot_be_captured(stand_in, x, wait):
    wait(x)
    assert stand_in.waits.total() >= 1
    with pytest.raises(CaptureError, match="waits for the device"):
        captured(lambda: wait(x))


@pytest.mark.parametrize(("start", "count"), [(0, 16), (1, 8)], ids=["size", "alignment"])
def test_a_new_specialisation_cannot_be_captured(stand_in, start, count):
    from .planted import fill_kernel

    x = torch.zeros(32, device="cuda")
    fill_kernel[(1,)](x, 8)
    captured(lambda: fill_kernel[(1,)](x, 9))  # the same specialisation
    with pytest.raises(CaptureError, match="fill_kernel is compiled"):
        captured(lambda: fill_kernel[(1,)](x[start:], count))


def test_a_capture_runs_nothing_and_a_replay_reads_memory_anew(x):
    gain = [2.0]
    graph, y = captured(lambda: x.add_(1) * gain[0])
    assert x.tolist() == [0, 1, 2, 3]
    assert y.isnan().all()
    gain[0] = 100.0  # the host's work is not replayed
    x.neg_()
    graph.replay()
    assert y.tolist() == [2, 0, -2, -4]


def test_each_replay_draws_new_numbers(stand_in):
    graph, drawn = captured(lambda: torch.rand(4, device="cuda"))
    graph.replay()
    first = drawn.clone()
    graph.replay()
    assert not drawn.equal(first)


@pytest.mark.parametrize("user", ["torch", "CUDA", "Triton"])
def test_a_graph_does_not_keep_its_inputs_alive(stand_in, user):
    from .planted import fill_kernel

    offsets, inputs = torch.tensor([0, 2], device="cuda"), [torch.ones(2, 1, 4, device="cuda")]
    work = {
        "torch": lambda: inputs[0] * 2,
        "CUDA": lambda: ops.group_pool(inputs[0], offsets, mode="mean"),
        "Triton": lambda: fill_kernel[(1,)](inputs[0], 8),
    }[user]
    work()
    graph, _ = captured(work)
    graph.replay()
    inputs.clear()
    gc.collect()
    with pytest.raises(CaptureError, match="freed"):
        graph.replay()


def test_launches_are_logged_with_their_bytes(stand_in, x):
    with stand_in.logging() as launches:
        graph, _ = captured(lambda: (x.view(2, 2).T + 1).sum())
        assert launches == []
        graph.replay()
        torch.ones(4).sum()
    assert [(one.kernel, one.bytes) for one in launches] == [("torch add", 32), ("torch sum", 20)]


def test_the_interpreter_rounds_bfloat16_as_torch_does(stand_in):
    from .planted import bfloat16_kernel

    x = torch.randn(16, 16, device="cuda")
    product, square = torch.empty_like(x), torch.empty_like(x, dtype=torch.bfloat16)
    bfloat16_kernel[(1,)](x, product, square)
    narrow = x.bfloat16()
    torch.testing.assert_close(product, narrow.float() @ narrow.float())
    assert square.equal(narrow * narrow - narrow)
