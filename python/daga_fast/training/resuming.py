"""The folder of a run: its checkpoints, going on from them, and the finished model."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from ..data import DataOptions, Dataset
from ..errors import InputError
from ..models.own import Choice
from ..storage import datasets, events, folder, inheritance
from ..storage.trained import Trained, load, save
from . import distributed
from .trainer import Checkpoint


class RunFolder:
    """A run's `identity` says what must be the same for it to go on from another."""

    def __init__(self, path: Path, *, resume: bool, overwrite: bool) -> None:
        self.path, self.resume, self.overwrite = path, resume, overwrite
        distributed.on_first(lambda: folder.claim(path, overwrite, resume))
        self._may_replace = overwrite or (path / folder.MODEL).exists()
        self._position: events.Position | None = None  # of the last stored event that it trains on
        self._inherited: dict[str, int] = {}  # like the identity, for what `inherit` changed

    def finished(
        self, identity: dict[str, Any], device: torch.device, model: Choice | None = None
    ) -> Trained | None:
        """The model, if the run that is to be resumed has ended."""
        ended = (self.path / folder.MODEL).exists() and not self._has_checkpoint()
        if not (ended and self.resume) or self.overwrite:
            return None
        trained = load(self.path, device, model if isinstance(model, type) else None)
        if trained.run != identity:
            raise InputError(
                f"{self.path} already holds a model, from another run; pass --overwrite"
            )
        return trained

    def inherit(self, data: Dataset, options: DataOptions) -> Dataset:
        """With the folder's stored events, and without the users that were removed from it.

        A resumed run gets the events that it began with. Later ones are taken in at each load.
        """
        entries = events.stored(self.path, after=events.START)
        newest = entries[-1].position if entries else events.START
        if self.resume and self._has_checkpoint():
            newest = inheritance.taken(folder.manifest(self.path, folder.CHECKPOINT))
        self._position = newest = min(distributed.gather(newest))
        entries = [entry for entry in entries if entry.position.number <= newest.number]
        whole = inheritance.with_removals(data, self.path)
        whole = inheritance.with_whole_store(whole, entries, options, self.path)
        if whole is not data:
            self._inherited = {"stored events or removed users": datasets.fingerprint(whole)}
        return whole

    def checkpoint(self, identity: dict[str, Any]) -> Checkpoint | None:
        if not (self.resume and self._has_checkpoint()):
            return None
        content, parts = folder.read(self.path, folder.CHECKPOINT)
        begun = {**content["run"], **content.get("inherited", {})}
        now = {**identity, **self._inherited}
        if changed := [name for name, value in now.items() if begun.get(name) != value]:
            raise InputError(
                f"cannot resume {self.path}: it began with other {' and '.join(changed)}"
            )
        return Checkpoint(content["progress"], parts["checkpoint"])

    def checkpoint_writer(self, identity: dict[str, Any]) -> Callable[[Checkpoint], None]:
        def write(checkpoint: Checkpoint) -> None:
            content = {
                "run": identity,
                "inherited": self._inherited,
                "events": self._position or events.START,
                "progress": checkpoint.progress,
            }
            parts = {"checkpoint": checkpoint.tensors}
            with folder.locked(self.path):
                written = folder.write(self.path, folder.CHECKPOINT, content, parts)
                folder.delete_replaced(self.path, written)

        return write

    def finish(self, trained: Trained) -> None:
        if self._position is not None:
            trained.origin.positions[self.path.resolve()] = self._position
        distributed.on_first(lambda: self._save(trained))

    def _save(self, trained: Trained) -> None:
        with folder.locked(self.path):
            if not self._may_replace and (self.path / folder.MODEL).exists():
                raise InputError(
                    f"another run wrote a model to {self.path} meanwhile; "
                    "pass --overwrite or choose another folder"
                )
            save(trained, self.path, overwrite=True)

    def _has_checkpoint(self) -> bool:
        return (self.path / folder.CHECKPOINT).exists()
