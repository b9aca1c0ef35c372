import errno
import json
from pathlib import Path

import pytest
import safetensors.torch
import torch

from daga_fast import DivergedError, InputError, Recommender
from daga_fast.data import generate, load
from daga_fast.storage import folder
from daga_fast.training import trainer

from .support import NETWORK, QUICK, RATED, town


@pytest.fixture(scope="module")
def data():
    return load(town())


@pytest.fixture
def saved(tmp_path, data):
    Recommender("daga", **NETWORK).fit(data, out=tmp_path / "m")
    return tmp_path / "m"


def stop_after(monkeypatch, checkpoints, error):
    left, original = iter(range(checkpoints)), safetensors.torch.save_file

    def save(tensors, path):
        if next(left, None) is None:
            Path(path).write_bytes(b"half a file")
            raise error
        original(tensors, path)

    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(safetensors.torch, "save_file", save)


def test_a_run_leaves_settings_metrics_and_a_curve(saved):
    names = sorted(path.name.split("-")[0] for path in saved.iterdir())
    assert names == ["data", "held", "metrics.json", "model.json", "training.png", "weights"]
    assert json.loads((saved / "model.json").read_text())["settings"]["width"] == 16


@pytest.mark.parametrize(
    ("name", "settings", "checkpoints"),
    [
        *(("daga-plus", QUICK, count) for count in (1, 2, 3, 4, 9)),
        ("daga", {**NETWORK, "sampled_items": 20}, 3),
        ("ca-mcgrs", {"epochs": 4}, 2),
    ],
)
@pytest.mark.parametrize(
    "error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left")], ids=["ctrl-c", "full"]
)
def test_resume_ends_where_an_unbroken_run_does(
    tmp_path, monkeypatch, name, settings, checkpoints, error
):
    source, options = (generate.ratings(300), RATED) if name == "ca-mcgrs" else (town(), {})

    def fit(**more):
        return Recommender(name, **settings).fit(source, **options, **more)

    with monkeypatch.context() as patch:
        stop_after(patch, checkpoints, error)
        with pytest.raises(type(error)):
            fit(out=tmp_path)
    assert len(folder.read(tmp_path, folder.CHECKPOINT)[0]["progress"]["history"]) == checkpoints
    with pytest.raises(InputError, match="unfinished run"):
        fit(out=tmp_path)
    resumed, unbroken = fit(out=tmp_path, resume=True), fit()
    torch.testing.assert_close(
        resumed.model.state_dict(), unbroken.model.state_dict(), atol=0, rtol=0
    )
    assert not list(tmp_path.glob("*checkpoint*"))
    assert fit(out=tmp_path, resume=True).history == resumed.history  # finished, so only loaded


def test_resume_refuses_another_run(tmp_path, monkeypatch, data):
    stop_after(monkeypatch, 1, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        Recommender("daga", **NETWORK).fit(data, out=tmp_path)
    with pytest.raises(InputError, match="other seed and data"):
        Recommender("daga", seed=1, **NETWORK).fit(town(), out=tmp_path, resume=True)
    with pytest.raises(InputError, match="did not finish"):
        Recommender.load(tmp_path)


def test_nothing_is_overwritten_unasked(saved, data, tmp_path):
    with pytest.raises(InputError, match="already holds a model"):
        Recommender("popular").fit(data, out=saved, resume=True)
    with pytest.raises(InputError, match="holds other files"):
        Recommender("popular").fit(data, out=tmp_path)
    (saved / "notes.txt").write_text("mine")
    Recommender("popular").fit(data, out=saved, overwrite=True)
    assert (saved / "notes.txt").read_text() == "mine"
    assert len(list(saved.glob("weights*"))) == 1


@pytest.mark.parametrize("parts", [0, 1, 2])
def test_a_failed_save_leaves_the_old_model(saved, data, monkeypatch, parts):
    stop_after(monkeypatch, parts, OSError(errno.ENOSPC, "No space left"))
    with pytest.raises(OSError, match="No space left"):
        Recommender("popular").fit(data, out=saved, overwrite=True)
    assert Recommender.load(saved).name == "daga"


@pytest.mark.parametrize(
    ("pattern", "change", "message"),
    [
        ("weights*", lambda b: b[:-1], "damaged: weights"),
        ("data*", lambda b: b[:-1] + bytes([b[-1] ^ 1]), "damaged: data"),
        ("model.json", lambda b: b[:50], "damaged"),
        ("model.json", lambda b: b.replace(b'"width": 16', b'"width": 32'), "damaged"),
        ("model.json", lambda b: b.replace(b'"weights-', b'"../weights-'), "damaged"),
        ("model.json", lambda b: b.replace(b'format": ', b'format": 9'), "upgrade daga_fast"),
    ],
)
def test_a_damaged_or_newer_folder_gets_a_clear_error(saved, pattern, change, message):
    (path,) = saved.glob(pattern)
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        Recommender.load(saved)


def test_a_diverging_loss_gets_a_clear_error(data):
    with pytest.raises(DivergedError, match="lower the learning rate"):
        Recommender("daga", **NETWORK, learning_rate=1e30).fit(data)


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).with_name("released").glob("*/")), ids=lambda p: p.name
)
def test_folders_of_every_released_format_still_open(path):
    model = Recommender.load(path)
    want = json.loads(path.with_suffix(".json").read_text())
    top = model.recommend(["1", "2"], 5)
    assert dict(zip(top["item"], top["score"], strict=True)) == pytest.approx(want, abs=1e-3)
    assert model.evaluate()["test"] == pytest.approx(model.report["test"], abs=0.01)
