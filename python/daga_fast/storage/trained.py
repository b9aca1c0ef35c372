"""A trained model with all that belongs to it, and its way into a folder and back."""

import dataclasses
from pathlib import Path
from typing import Any

import torch

from .. import __version__
from ..data import DataOptions, Dataset
from ..errors import InputError
from ..models import Model, build
from . import datasets, folder
from .migrations import current_weights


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


def save(trained: Trained, path: Path, *, overwrite: bool) -> None:
    folder.claim(path, overwrite)
    content = {
        "version": __version__,
        "model": trained.name,
        "settings": dataclasses.asdict(trained.model.settings),
        "seed": trained.seed,
        "new_items_only": trained.new_items_only,
        "data_options": dataclasses.asdict(trained.options),
        "run": trained.run,
        "report": trained.report,
        "history": trained.history,
    }
    parts = {"weights": trained.model.state_dict(), **datasets.pack(trained.data)}
    folder.write(path, folder.MODEL, content, parts)
    folder.write_json(path / folder.REPORT, trained.report)
    if any("loss" in record for record in trained.history):
        from .plots import training_curve  # matplotlib is slow to import

        training_curve(trained.history, path / folder.CURVE)
    else:
        (path / folder.CURVE).unlink(missing_ok=True)


def load(path: Path, device: torch.device) -> Trained:
    content, parts = folder.read(path, folder.MODEL)
    try:
        data = datasets.unpack(parts)
        with torch.random.fork_rng([]):
            model = build(content["model"], data, content["settings"])
            model.load_state_dict(current_weights(content, parts["weights"]))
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
        )
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
        raise InputError(f"{path / folder.MODEL} is damaged ({cause})") from error
    model.to(device).eval().requires_grad_(False)
    return trained
