"""Every model as `cuda`, through `Recommender`: on the real GPU, or else on the stand-in."""

from unittest import mock

import pytest
import torch

from daga_fast import Recommender
from daga_fast.data import generate
from daga_fast.errors import InputError
from daga_fast.models import MODELS, setting_names
from daga_fast.training import step, trainer

from ..conftest import GPU
from ..support import RATED, town

# For whichever models have these settings. Four steps are two eager ones and two replays.
TINY = {
    "width": 8,
    "factors": 1,
    "heads": 2,
    "batch_size": 4,
    "max_steps": 4,
    "pretrain_epochs": 1,
    "epochs": 1,
    "evidence_steps": 4,
}
pytestmark = pytest.mark.filterwarnings("error::daga_fast.ops.SlowPathWarning")


def tiny(name, **changes):
    settings = {**TINY, **changes}
    if name == "daga-paper":
        settings["finetune_epochs"] = 1
    return {setting: settings[setting] for setting in setting_names(name) if setting in settings}


def fit(name, device, settings, **options):
    """On visits, or on ratings if the model needs those."""
    model = Recommender(name, device=device, **settings)
    try:
        return model.fit(town(users=40, items=60, groups=40), **options)
    except InputError as error:
        if "ratings" not in str(error):
            raise
        return model.fit(generate.ratings(200, 12, 20), **RATED, **options)


def epochs(model):
    return [record for record in model.history if "loss" in record]


def losses(model):
    return [epoch["loss"] for epoch in epochs(model)]


def assert_same_run(first, second):
    """A real GPU adds some gradients in any order, and Adam magnifies the difference."""
    if GPU == "cuda":
        assert losses(first) == pytest.approx(losses(second), rel=0.01)
        return
    assert losses(first) == losses(second)
    torch.testing.assert_close(first.model.state_dict(), second.model.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("name", MODELS)
def test_trains_saves_loads_and_serves(gpu, name, tmp_path):
    trained = fit(name, gpu, tiny(name), out=tmp_path)
    on_gpu, on_cpu = (Recommender.load(tmp_path, device) for device in (gpu, "cpu"))
    assert all(t.is_cuda for t in on_gpu.model.state_dict().values())
    assert on_cpu.evaluate()["test"] == pytest.approx(trained.report["test"], abs=1e-4)

    groups = [["1", "2", "3"], ["4"]]
    got, want = (model.recommend_many(groups, k=4) for model in (on_gpu, on_cpu))
    assert got["item"].tolist() == want["item"].tolist()
    assert got["score"].tolist() == pytest.approx(want["score"].tolist(), abs=1e-4)
    explained = on_gpu.recommend(groups[0], k=4, explain=True)
    assert explained["item"].tolist() == want["item"].tolist()[:4]


def test_a_model_takes_in_new_items(gpu):
    model = fit("daga-plus", gpu, tiny("daga-plus"))
    model.add({"user_items": town().get("user_items").head(3).assign(item="new")})
    assert "new" in model.recommend(["0"], k=100)["item"].tolist()


@pytest.mark.parametrize(
    ("name", "sampled_items"), [("daga", 0), ("daga", 16), ("ca-mcgrs", 0), ("ca-mcgrs-paper", 0)]
)
def test_replayed_steps_equal_eager_ones(gpu, name, sampled_items, monkeypatch):
    settings = tiny(name, sampled_items=sampled_items)
    monkeypatch.setattr(torch.cuda, "graph", capture := mock.Mock(wraps=torch.cuda.graph))
    replayed = fit(name, gpu, settings)
    assert capture.call_count == len({epoch["phase"] for epoch in epochs(replayed)})
    capture.reset_mock()
    monkeypatch.setattr(step, "_WARM_UP", 1000)
    assert_same_run(replayed, fit(name, gpu, settings))
    assert capture.call_count == 0


def test_a_deterministic_sampled_run_stays_eager_and_equals_the_graphed_one(gpu):
    settings = tiny("daga", sampled_items=16, precision="float32")
    graphed = fit("daga", gpu, settings)
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        in_order = fit("daga", gpu, settings)
    finally:
        torch.use_deterministic_algorithms(False)
    assert losses(in_order) == pytest.approx(losses(graphed), rel=0.01)


@pytest.mark.parametrize(("name", "sampled_items"), [("daga", 0), ("daga", 16), ("ca-mcgrs", 0)])
def test_a_resumed_run_equals_an_unbroken_one(gpu, name, sampled_items, monkeypatch, tmp_path):
    settings = tiny(name, epochs=2, pretrain_epochs=0, sampled_items=sampled_items)
    unbroken = fit(name, gpu, settings)

    def interrupt_the_second_epoch(self, batch, original=step.Step.__call__):
        if any(tmp_path.glob("checkpoint*")):
            raise InterruptedError
        return original(self, batch)

    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
    with monkeypatch.context() as patch:
        patch.setattr(step.Step, "__call__", interrupt_the_second_epoch)
        with pytest.raises(InterruptedError):
            fit(name, gpu, settings, out=tmp_path)
    resumed = fit(name, gpu, settings, out=tmp_path, resume=True)
    assert_same_run(resumed, unbroken)


@pytest.mark.parametrize(
    ("name", "sampled_items"), [("daga", 0), ("daga", 16), ("daga-paper", 0), ("ca-mcgrs", 0)]
)
def test_each_phase_has_the_cpus_losses(stand_in, name, sampled_items):
    """The stand-in draws the CPU's random numbers, which a real GPU does not."""
    settings = tiny(name, precision="float32", dropout=0.0, sampled_items=sampled_items)
    on_gpu, on_cpu = (fit(name, device, settings) for device in ("cuda", "cpu"))
    assert losses(on_gpu) == pytest.approx(losses(on_cpu), rel=1e-4)
