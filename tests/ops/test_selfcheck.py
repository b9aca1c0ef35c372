"""The self-check: sound kernels pass it, and a planted wrong one gives no wrong number."""

import json
import os

import pytest
import torch
from torch._subclasses import FakeTensorMode

from daga_fast import ops
from daga_fast.cli import check as command
from daga_fast.cli import main
from daga_fast.ops import pool, selfcheck
from daga_fast.ops.selfcheck import record
from daga_fast.optim import selfcheck as adam_check
from daga_fast.runtime import CpuBackend, Fault, GpuBackend, backend_of

from ..backends import use_new_gpu
from ..gpu.standin import CUDA


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_every_op_is_checked():
    assert set(selfcheck.CHECKS) == {*ops.kernel_report(), "adam", "sampled_cross_entropy"}


@pytest.mark.parametrize("op", selfcheck.CHECKS)
def test_each_kernel_is_well_within_its_limit(target, op):
    for finding in selfcheck.check_op(op, torch.device(target.device)):
        assert finding.status == "passed", finding
        assert max(finding.errors) < finding.limit / 3, finding


def plant(patch, backend, kernel, spoil):
    """`spoil(backend, arguments)` runs after each launch of a kernel whose name starts so."""

    def launch(self, name, /, original=backend.launch, **arguments):
        original(self, name, **arguments)
        if name.startswith(kernel):
            spoil(self, arguments)

    patch.setattr(backend, "launch", launch)


def crash(backend, arguments):
    raise RuntimeError("no kernel image is available")


PLANTED = {
    "forward": ("pool_forward", lambda _, arguments: arguments["pooled"].mul_(1.01)),
    "backward": ("pool_backward", lambda _, arguments: arguments["dx"][-1].zero_()),
    "NaN": ("pool_forward", lambda _, arguments: arguments["pooled"][0].fill_(torch.nan)),
    "false fault": ("pool_forward", lambda backend, _: backend.flag.fill_(Fault.BAD_ITEM)),
    "crash": ("pool_forward", crash),
}


class FirstUse:
    """Each call stands for a new process. Only `group_pool` is checked, which is quick."""

    def __init__(self, patch):
        self.patch, self.checked = patch, []

        def counted(device, dtype, original=selfcheck.CHECKS["group_pool"]):
            self.checked.append(dtype)
            return original(device, dtype)

        for op in list(selfcheck.CHECKS):
            patch.delitem(selfcheck.CHECKS, op)
        patch.setitem(selfcheck.CHECKS, "group_pool", counted)
        patch.setattr(GpuBackend, "self_check", selfcheck.failed_ops)
        self.x = torch.randn(5, 2, 3, requires_grad=True)
        self.offsets = torch.tensor([0, 2, 5])

    def __call__(self):
        """Whether the check ran. The result and its gradient must be right in any case."""
        use_new_gpu(self.patch)
        self.checked.clear()
        got = ops.group_pool(self.x.to(CUDA), self.offsets.to(CUDA), mode="mean").cpu()
        want = pool.reference(self.x, self.offsets, mode="mean")
        ops.check_errors()
        torch.testing.assert_close(got, want)
        torch.testing.assert_close(*(torch.autograd.grad(y.sum(), self.x) for y in (got, want)))
        return bool(self.checked)


@pytest.fixture
def first_use(stand_in):
    with pytest.MonkeyPatch.context() as patch:
        yield FirstUse(patch)


@pytest.mark.filterwarnings("error")
def test_a_gpu_is_checked_once_for_each_kind_and_version(first_use, stand_in, monkeypatch):
    assert [first_use(), first_use()] == [True, False]
    stand_in.capability = (8, 6)
    assert [first_use(), first_use()] == [True, False]
    monkeypatch.setattr(record, "__version__", "99")
    assert [first_use(), first_use()] == [True, False]


@pytest.mark.parametrize("fault", PLANTED)
def test_a_wrong_kernel_takes_the_slow_path_with_a_warning(first_use, fault):
    plant(first_use.patch, GpuBackend, *PLANTED[fault])
    checked = []
    for _ in range(2):
        with pytest.warns(ops.SlowPathWarning, match="group_pool .* failed the self-check"):
            checked.append(first_use())
    assert checked == [True, fault in ("crash", "false fault")]  # which may pass another day


def test_the_check_leaves_the_random_numbers_and_the_callers_modes_alone(first_use):
    for op in ("history_bag", "discriminator_loss"):
        first_use.patch.setitem(selfcheck.CHECKS, op, selfcheck.checks._against_reference(op))
    x, offsets = torch.ones(2, 1, 3, device=CUDA), torch.tensor([0, 2], device=CUDA)
    state = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cuda", torch.bfloat16):
        ops.group_pool(x, offsets, mode="mean")
    assert torch.get_rng_state().equal(state)
    assert record.read(record.path_for(CUDA)) == dict.fromkeys(selfcheck.CHECKS)


def test_tracing_as_the_first_use_checks_real_tensors(first_use):
    plant(first_use.patch, GpuBackend, *PLANTED["forward"])
    with FakeTensorMode():  # as in torch.export
        assert "an error of 0.01" in backend_of(CUDA).declines("group_pool", torch.float32)


def test_torchs_default_dtype_fails_no_kernel():
    torch.set_default_dtype(torch.float64)
    try:
        findings = selfcheck.check_device(torch.device("cpu"))
    finally:
        torch.set_default_dtype(torch.float32)
    assert {finding.status for finding in findings} == {"passed"}


def test_nothing_is_checked_inside_a_capture(first_use):
    x, offsets = torch.ones(2, 1, 3, device=CUDA), torch.tensor([0, 2], device=CUDA)
    with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(RuntimeError, match="once before"):
        ops.group_pool(x, offsets, mode="mean")
    assert not first_use.checked


def test_a_cache_that_cannot_be_written_costs_only_time(first_use, cache):
    cache.write_text("a file, where the folder should be")
    assert [first_use(), first_use()] == [True, True]


@pytest.mark.parametrize("damage", [b"", b"[1]", b'{"group_pool": 7}', b"\xff{"])
def test_a_damaged_record_is_replaced(first_use, damage):
    first_use()
    record.path_for(CUDA).write_bytes(damage)
    assert [first_use(), first_use()] == [True, False]


def test_another_users_record_is_not_trusted(first_use, monkeypatch):
    first_use()
    someone_else = os.getuid() + 1
    monkeypatch.setattr(os, "getuid", lambda: someone_else)
    assert first_use()


def test_adam_is_held_to_its_formula(monkeypatch):
    monkeypatch.setattr(adam_check, "_BETA2", 0.99)
    assert {one.status for one in selfcheck.check_op("adam", torch.device("cpu"))} == {"wrong"}


def test_the_command_passes_on_this_cpu(capsys):
    assert main(["check", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert {row["op"] for row in result["ops"]} == set(selfcheck.CHECKS)
    assert result["training"]["ndcg@20"] > 1.5 * result["training"]["popular_ndcg@20"]


def test_the_command_fails_on_a_wrong_cpu_kernel(capsys, monkeypatch):
    plant(monkeypatch, CpuBackend, *PLANTED["forward"])
    monkeypatch.setattr(command, "_check_training", lambda device: {"passed": True})
    assert main(["check"]) == 1
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines if line.endswith("wrong")] == ["group_pool"]
    assert lines[-1].startswith("FAILED")


def test_the_command_checks_a_gpu_anew_and_then_trains_without_the_wrong_kernel(first_use, capsys):
    first_use()  # a pass is on record
    use_new_gpu(first_use.patch)
    plant(first_use.patch, GpuBackend, *PLANTED["forward"])
    first_use.patch.setattr(command, "_DATA", {"users": 40, "items": 60, "groups": 40})
    tiny = {"width": 8, "factors": 1, "batch_size": 4, "max_steps": 2, "epochs": 1}
    first_use.patch.setattr(command, "_SETTINGS", {**tiny, "pretrain_epochs": 0, "dropout": 0.0})
    assert main(["check", "--device", "cuda", "--json"]) == 1
    printed = capsys.readouterr()
    result = json.loads(printed.out)
    assert result["ops"][0]["status"] == "wrong"
    assert "group_pool runs on plain PyTorch" in printed.err
    training = result["training"]
    assert training["last_loss"] == pytest.approx(training["last_loss_on_cpu"], rel=0.02)
    assert record.read(record.path_for(CUDA))["group_pool"]
