import errno
import json
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import safetensors.torch
import torch

from daga_fast import DivergedError, InputError, Recommender
from daga_fast.cli import main
from daga_fast.data import generate, load
from daga_fast.storage import folder
from daga_fast.training import memory, trainer

from .club import club
from .support import NETWORK, QUICK, RATED, frame, town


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
    parts = ["data", "held", "metrics.json", "model.json", "training.png", "weights"]
    assert names == [".daga", *parts]  # the first is the lock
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
    history = folder.read(tmp_path, folder.CHECKPOINT)[0]["progress"]["history"]
    assert sum("epoch" in record for record in history) == checkpoints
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
        ("model.json", lambda b: b.replace(b't_format": ', b't_format": 9'), "upgrade daga_fast"),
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


def votes(**more):
    return Recommender("votes").fit({**club(), **more})


def test_a_reader_never_fails_while_two_writers_take_turns(tmp_path):
    models = [votes(items=frame("item title", f"x {title}")) for title in ("one", "other")]
    models[0].save(tmp_path)

    def write(model):
        for _ in range(15):
            model.save(tmp_path, overwrite=True)

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, model) for model in models]
        while not all(writer.done() for writer in writers):
            assert Recommender.load(tmp_path).data.item_columns["title"][1] in ("one", "other")
        assert [writer.result() for writer in writers] == [None, None]
    assert len(list(tmp_path.glob("*.safetensors"))) == 3


def test_a_reader_starts_again_if_its_parts_were_replaced(tmp_path, monkeypatch):
    votes().save(tmp_path)
    other, original = votes(items=frame("item title", "x new")), safetensors.torch.load_file

    def overtaken(path):
        monkeypatch.setattr(safetensors.torch, "load_file", original)
        other.save(tmp_path, overwrite=True)
        return original(path)

    monkeypatch.setattr(safetensors.torch, "load_file", overtaken)
    assert Recommender.load(tmp_path).data.item_columns["title"][1] == "new"


def test_a_reader_writes_nothing(tmp_path):
    votes().save(tmp_path)
    (tmp_path / folder.LOCK).unlink()
    before = tmp_path.stat().st_mtime_ns
    Recommender.load(tmp_path)
    assert tmp_path.stat().st_mtime_ns == before


def test_updates_at_once_all_count(tmp_path):
    votes().save(tmp_path)
    users = ["ada", "ben", "dee"]
    with ThreadPoolExecutor() as pool:
        codes = pool.map(lambda user: main(["update", str(tmp_path), "--remove-user", user]), users)
        assert list(codes) == [0, 0, 0]
    assert list(Recommender.load(tmp_path).data.users.lookup) == ["cy"]


@pytest.mark.parametrize("loaded", [True, False])
def test_a_stale_model_does_not_undo_a_change(tmp_path, loaded):
    stale = Recommender("votes").fit(club(), out=tmp_path)
    stale = Recommender.load(tmp_path) if loaded else stale
    fresh = Recommender.load(tmp_path)
    for item in ("new", "newer"):
        fresh.add({"user_items": frame("user item", f"ada {item}")}).save(tmp_path, overwrite=True)
    with pytest.raises(InputError, match="has changed since"):
        stale.save(tmp_path, overwrite=True)
    assert "newer" in Recommender.load(tmp_path).data.items.lookup


def modes(path):
    return {stat.S_IMODE(file.stat().st_mode) for file in path.iterdir()}


def test_a_new_folder_is_private_and_a_shared_one_stays_shared(saved):
    assert (stat.S_IMODE(saved.stat().st_mode), modes(saved)) == (0o700, {0o600})
    for file in saved.iterdir():
        file.chmod(0o640)
    Recommender("daga", **NETWORK).fit(club(), out=saved, overwrite=True)
    assert modes(saved) == {0o640}


def test_only_our_own_files_are_deleted(tmp_path):
    mine = [".tmpbackup", "data-20240101.safetensors", ".out.csv.0123abcd.partial"]
    for name in [*mine, "metrics.json"]:
        (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=r"metrics\.json was not written by daga_fast"):
        votes().save(tmp_path, overwrite=True)
    (tmp_path / "metrics.json").unlink()
    votes().save(tmp_path, overwrite=True)
    (tmp_path / "training.png").write_text("mine")
    votes().remove_users(["ada"]).save(tmp_path, overwrite=True)
    assert {(tmp_path / name).read_text() for name in [*mine, "training.png"]} == {"mine"}


def test_of_two_runs_into_one_new_folder_the_second_is_refused(tmp_path, monkeypatch):
    first, original = votes(), trainer.Trainer.run

    def overtaken(*args):
        first.save(tmp_path)
        return original(*args)

    monkeypatch.setattr(trainer.Trainer, "run", overtaken)
    with pytest.raises(InputError, match="another run wrote a model"):
        Recommender("popular").fit(club(), out=tmp_path)
    assert Recommender.load(tmp_path).name == "votes"


@pytest.mark.parametrize(
    ("tables", "options"),
    [({"items": frame("item title", "x other")}, {}), ({}, {"time_format": "%Y"})],
)
def test_resume_notices_any_table_or_option(tmp_path, tables, options):
    source = {**club(), "items": frame("item title", "x one")}
    Recommender("votes").fit(source, out=tmp_path)
    with pytest.raises(InputError, match="from another run"):
        Recommender("votes").fit({**source, **tables}, out=tmp_path, resume=True, **options)


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/pod/box", "pod/memory.max"), ("4:cpu,memory:/docker/1", "memory/memory.limit_in_bytes")],
)
def test_the_memory_check_honours_a_container(tmp_path, monkeypatch, line, file):
    for name, text in {"own": line, file: "300000000\n", "memory.max": "max\n"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "OWN_CGROUPS", tmp_path / "own")
    memory.check_memory(200_000_000, torch.device("cpu"), "daga")
    with pytest.raises(InputError, match=r"cpu has 0\.3 GB"):
        memory.check_memory(400_000_000, torch.device("cpu"), "daga")
