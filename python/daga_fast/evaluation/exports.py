"""The files that `evaluate` writes."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from ..errors import InputError
from ..models import Model, Rater
from ..storage import tables
from ..storage.files import replacing
from ..training import distributed
from .cases import Cases


@dataclass(frozen=True)
class Exports:
    """Where each goes, if it is wanted."""

    per_group: str | Path | None
    run: str | Path | None
    qrels: str | Path | None

    @property
    def paths(self) -> list[Path]:
        return [Path(path) for path in (self.per_group, self.run, self.qrels) if path is not None]

    def check(self, model: Model) -> None:
        """Refuses before any work is done."""
        if (self.run or self.qrels) and isinstance(model, Rater):
            raise InputError("TREC files need a model of visits; this one is judged on ratings")
        if len({path.resolve() for path in self.paths}) < len(self.paths):
            raise InputError("each export needs a file of its own")
        for path in self.paths:
            if path.is_dir() or not path.parent.is_dir():
                raise InputError(f"{path} is not a file in a folder that exists")

    def write(self, cases: Cases, model_name: str) -> None:
        if self.per_group is not None:
            table, path = pa.Table.from_pandas(cases.metrics()), Path(self.per_group)
            distributed.on_first(lambda: tables.write([table], path))
        if self.run is not None:
            _write_lines(cases.run(model_name), Path(self.run))
        if self.qrels is not None:
            _write_lines(cases.qrels(), Path(self.qrels))


def _write_lines(lines: Iterable[str], path: Path) -> None:
    def write() -> None:
        with replacing(path) as partial, partial.open("w", encoding="ascii") as file:
            file.writelines(lines)

    distributed.on_first(write)
