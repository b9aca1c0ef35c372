"""The folder of a run: its checkpoints, going on from them, and the finished model."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from ..errors import InputError
from ..storage import folder
from ..storage.trained import Trained, load, save
from . import distributed
from .trainer import Checkpoint


class RunFolder:
    """A run's `identity` says what must be the same for it to go on from another."""

    def __init__(self, path: Path, *, resume: bool, overwrite: bool) -> None:
        self.path, self.resume, self.overwrite = path, resume, overwrite
        distributed.on_first(lambda: folder.claim(path, overwrite, resume))

    def finished(self, identity: dict[str, Any], device: torch.device) -> Trained | None:
        """The model, if the run that is to be resumed has ended."""
        ended = (self.path / folder.MODEL).exists() and not self._has_checkpoint()
        if not (ended and self.resume) or self.overwrite:
            return None
        trained = load(self.path, device)
        if trained.run != identity:
            raise InputError(
                f"{self.path} already holds a model, from another run; pass --overwrite"
            )
        return trained

    def checkpoint(self, identity: dict[str, Any]) -> Checkpoint | None:
        if not (self.resume and self._has_checkpoint()):
            return None
        content, parts = folder.read(self.path, folder.CHECKPOINT)
        changed = [name for name, value in identity.items() if content["run"].get(name) != value]
        if changed:
            raise InputError(
                f"cannot resume {self.path}: it began with other {' and '.join(changed)}"
            )
        return Checkpoint(content["progress"], parts["checkpoint"])

    def checkpoint_writer(self, identity: dict[str, Any]) -> Callable[[Checkpoint], None]:
        def write(checkpoint: Checkpoint) -> None:
            content = {"run": identity, "progress": checkpoint.progress}
            folder.write(self.path, folder.CHECKPOINT, content, {"checkpoint": checkpoint.tensors})

        return write

    def finish(self, trained: Trained) -> None:
        distributed.on_first(lambda: save(trained, self.path, overwrite=True))

    def _has_checkpoint(self) -> bool:
        return (self.path / folder.CHECKPOINT).exists()
