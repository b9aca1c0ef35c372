"""A trained model with all that belongs to it, and its way into a folder and back."""

import copy
import dataclasses
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from .. import __version__
from ..data import DataOptions, Dataset, Index
from ..data.ids import sample
from ..data.tombstones import Removed
from ..errors import InputError
from ..models import MODELS, Model, build
from ..models.own import Choice, saved_choice
from . import datasets, events, folder, inheritance, replay
from .events import EventStore, Position
from .folder import Manifest
from .migrations import current_settings, current_weights


@dataclasses.dataclass
class Origin:
    """What a model in memory knows of the folders that it came from or went to, by real path."""

    lineage: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)  # one training's
    trained_at: float = dataclasses.field(default_factory=time.time)
    loaded_from: Path | None = None
    revisions: dict[Path, Any] = dataclasses.field(default_factory=dict)  # as last read or written
    positions: dict[Path, Position] = dataclasses.field(default_factory=dict)  # events it holds


@dataclasses.dataclass(frozen=True)
class Trained:
    name: str
    model: Model
    data: Dataset
    options: DataOptions
    seed: int
    new_items_only: bool
    report: dict[str, Any]
    history: list[dict[str, Any]]  # a record for each epoch
    run: dict[str, Any]  # the run's identity, by which --resume knows its own finished model
    origin: Origin = dataclasses.field(default_factory=Origin)


@contextmanager
def changing(path: Path) -> Iterator[None]:
    """Keeps other writers out from a load to the save of its change."""
    folder.require(path, folder.MODEL)
    with folder.locked(path):
        yield


def save(trained: Trained, path: Path, *, overwrite: bool) -> None:
    """The folder's removals and stored events hold for the model that replaces its own."""
    folder.claim(path, overwrite)  # before the lock, whose file has no place in a refused folder
    with folder.locked(path):
        folder.claim(path, overwrite)
        origin, home = trained.origin, path.resolve()
        before = folder.manifest(path, folder.MODEL)
        _refuse_if_stale(origin, path, before)
        data, position = inheritance.with_removals(trained.data, path), origin.positions.get(home)
        if position is None:
            entries = events.stored(path, after=events.START)
            data = inheritance.with_whole_store(data, entries, trained.options, path)
            position = entries[-1].position if entries else events.START
        if data is not trained.data:
            trained = _with_data(trained, data)
        parts = {"weights": trained.model.state_dict(), **datasets.pack(data)}
        content = folder.write(path, folder.MODEL, _content(trained, position), parts)
        origin.revisions[home] = _revision(content)
        removes = content["removed"] != inheritance.tombstones(before)
        if removes or home != origin.loaded_from:  # merely adding events spares a running training
            folder.end_run(path)
        _clean_up(trained, path, content, purge=removes or not folder.is_swept(path, before))
        _draw_curve(trained.history, before.get("history", []), path / folder.CURVE)


def load(path: Path, device: torch.device, model: Choice | None = None) -> Trained:
    """The folder's model, with the stored events that came after it. A user's own model
    needs its class as `model`."""
    trained = folder.steadily(path, folder.MODEL, lambda: _load(path, model))
    trained.model.to(device).eval().requires_grad_(False)
    return trained


def readmit(path: Path, users: list[str]) -> None:
    """Forgets that these users were removed. None of their records come back."""
    with changing(path):
        content = folder.manifest(path, folder.MODEL)
        removed = Removed().joined(inheritance.tombstones(content))
        if others := [user for user in users if user not in removed]:
            raise InputError(f"these users were not removed: {sample(others)}")
        content["removed"] = _listed(removed.without_users(users))
        folder.write_json(path / folder.MODEL, content)


def _content(trained: Trained, position: Position) -> Manifest:
    return {
        "version": __version__,
        "model": trained.name,
        "settings": dataclasses.asdict(trained.model.settings),
        "seed": trained.seed,
        "new_items_only": trained.new_items_only,
        "data_options": dataclasses.asdict(trained.options),
        "run": trained.run,
        "report": trained.report,
        "history": trained.history,
        "lineage": trained.origin.lineage,
        "trained_at": trained.origin.trained_at,
        "events": position,
        "removed": _listed(trained.data.removed),
    }


def _load(path: Path, given: Choice | None) -> Trained:
    content, parts = folder.read(path, folder.MODEL)
    choice = saved_choice(content.get("model"), given, MODELS)
    try:
        data = inheritance.saved_data(content, parts)
        with torch.random.fork_rng([]):
            model = build(choice, data, current_settings(content))
            model.load_state_dict(current_weights(content, parts["weights"]))
        home, position = path.resolve(), inheritance.taken(content)
        trained = Trained(
            name=content["model"],
            model=model,
            data=data,
            options=DataOptions.of(content["data_options"]),
            seed=content["seed"],
            new_items_only=content["new_items_only"],
            report=content["report"],
            history=content["history"],
            run=content["run"],
            origin=Origin(
                lineage=content.get("lineage") or uuid.uuid4().hex,
                trained_at=content.get("trained_at") or (path / folder.MODEL).stat().st_mtime,
                loaded_from=home,
                revisions={home: _revision(content)},
                positions={home: position},
            ),
        )
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        raise InputError(f"{path / folder.MODEL} is damaged ({cause})") from error
    if not folder.is_swept(path, content):
        _finish_killed_save(trained, path, content)
    if entries := events.stored(path, after=position):
        trained.origin.positions[home] = entries[-1].position
        data = inheritance.with_entries(data, entries, trained.options, path)
        model.adapt(Index(data.servable()))
    return dataclasses.replace(trained, data=data)


def _refuse_if_stale(origin: Origin, path: Path, present: Manifest) -> None:
    """Refuses to undo what someone else has done to the folder since this model was in it."""
    home = path.resolve()
    if not present or origin.revisions.get(home) in (None, _revision(present)):
        return
    if home == origin.loaded_from or present.get("lineage") == origin.lineage:
        raise InputError(
            f"{path} has changed since this model was loaded or saved, and saving would undo that; "
            "load it again and repeat your change, or save to another folder"
        )


def _revision(content: Manifest) -> Any:
    return content["files"], inheritance.tombstones(content)


def _listed(removed: Removed) -> dict[str, list[str]]:
    return {salt: sorted(digests) for salt, digests in removed.tombstones.items() if digests}


def _with_data(trained: Trained, data: Dataset) -> Trained:
    model, report = copy.deepcopy(trained.model), trained.report
    model.adapt(Index(data.servable()))
    if data.removed != trained.data.removed:
        report = {**report, "notes": []}  # they may quote ids
    return dataclasses.replace(trained, model=model, data=data, report=report)


def _clean_up(trained: Trained, path: Path, content: Manifest, *, purge: bool) -> None:
    """Clears away all that the manifest has outdated. The old parts go last, so that a reader
    can tell from them that this was cut short."""
    if purge and trained.data.removed and (path / folder.EVENTS).exists():
        taken = inheritance.taken(content)
        with closing(EventStore(path, writing=True)) as store:
            store.rewrite(lambda entries: replay.purged(entries, trained.data, taken))
    folder.write_json(path / folder.REPORT, trained.report)
    folder.sweep(path)


def _finish_killed_save(trained: Trained, path: Path, content: Manifest) -> None:
    """So that no removed user lingers in an old part. It is left to the next writer if we may
    not write, and to the present one if it is still at work."""
    with suppress(OSError), folder.locked(path, wait=False):
        if _revision(folder.manifest(path, folder.MODEL)) == _revision(content):
            if trained.data.removed:
                folder.end_run(path)
            _clean_up(trained, path, content, purge=True)


def _draw_curve(history: list[dict[str, Any]], drawn: list[dict[str, Any]], path: Path) -> None:
    def has_curve(records: list[dict[str, Any]]) -> bool:
        return any("loss" in record for record in records)

    if not has_curve(history):
        if has_curve(drawn):
            path.unlink(missing_ok=True)
    elif history != drawn:
        from .plots import training_curve  # matplotlib is slow to import

        with folder.replacing(path) as partial:
            training_curve(history, partial)
