"""The one object that most users need."""

import copy
import dataclasses
import itertools
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from . import __version__
from .data import DataOptions, Dataset, Index, Source, load, removal, updates
from .data.ids import id_list, sample
from .data.io.table import TableSource
from .errors import InputError, UnknownIdWarning
from .evaluation.ranking import KS
from .evaluation.report import report, without_trained
from .models import Model, settings_for
from .runtime import find_device
from .serving import batch, predictions, rosters
from .serving.filters import Filters
from .serving.ranker import titles, top_items
from .serving.requests import Request, resolve
from .storage import datasets, folder
from .training import distributed
from .training import run as fitting

_FALLBACK = "nobody in this group is known, so these are the items that suit people in general"


class _State(NamedTuple):
    """Replaced whole and never changed, so that a call in another thread sees one or the other."""

    model: Model
    data: Dataset
    events: Index

    @classmethod
    def of(cls, model: Model, data: Dataset) -> "_State":
        return cls(model.eval().requires_grad_(False), data, Index(data.servable()))


class Recommender:
    """Trains a model on a log, and answers in the log's own ids.

    Args:
        model: a name from `daga_fast.models.MODELS`. By default `daga-plus` for interactions and
            `ca-mcgrs` for ratings, or a baseline if that clearly wins validation.
        new_items_only: train, evaluate and recommend for items that no member has had.
        progress: show progress bars on stderr.
        settings: the model's settings; docs/models.md lists them.
    """

    def __init__(
        self,
        model: str | None = None,
        *,
        device: str | torch.device = "cpu",
        seed: int = 0,
        new_items_only: bool = False,
        progress: bool = False,
        **settings: Any,
    ) -> None:
        if model is not None:
            settings_for(model, settings)
        if not 0 <= seed < 2**63:
            raise InputError(f"the seed must be 0 or more, not {seed}")
        self.name = self._asked = model
        self.device, self.seed = find_device(device), seed
        self.new_items_only, self.progress, self._settings = new_items_only, progress, settings
        self.options = DataOptions()
        self.report: dict[str, Any] = {}
        self.history: list[dict[str, Any]] = []
        self._current: _State | None = None
        self._run: dict[str, Any] = {}  # for --resume to know its own finished run
        self._writing = Lock()

    @property
    def _state(self) -> _State:
        if self._current is None:
            raise InputError("this Recommender is not trained; call fit or load first")
        return self._current

    @property
    def model(self) -> Model:
        return self._state.model

    @property
    def data(self) -> Dataset:
        return self._state.data

    def fit(
        self,
        data: Source | Dataset,
        *,
        out: str | Path | None = None,
        resume: bool = False,
        overwrite: bool = False,
        **options: Any,
    ) -> Self:
        """Trains, and leaves the metrics in `report`.

        Args:
            data: a known name, a folder, or DataFrames by table name.
            out: a model folder, which gets checkpoints and then the model.
            resume: go on from the checkpoint in `out`, if it has one. A finished run is loaded.
            options: fields of `DataOptions`.
        """
        self.device = distributed.join(self.device)
        if resume and out is None:
            raise InputError("resume needs `out`, the folder that holds the checkpoint")
        path = None if out is None else Path(out)
        if path:
            distributed.on_first(lambda: folder.claim(path, overwrite, resume))
        read = DataOptions.of({"split_seed": self.seed, **options})
        dataset = data if isinstance(data, Dataset) else load(data, read)
        run = fitting.Run(
            self._asked or fitting.default_model(dataset),
            self._settings,
            self.seed,
            self.device,
            self.new_items_only,
            may_fall_back=self._asked is None,
            show=self.progress,
            out=path,
            resume=resume,
        )
        identity = run.identity(dataset) if path else {}
        finished = (
            path and not (path / folder.CHECKPOINT).exists() and (path / folder.MODEL).exists()
        )
        if path and finished and resume and not overwrite:
            done = self.load(path, self.device)
            if done._run != identity:
                raise InputError(
                    f"{path} already holds a model, from another run; pass --overwrite"
                )
            vars(self).update(vars(done))
            return self
        self.name, model, self.history, notes = run.train(dataset, identity)
        self._run = identity
        self.options, self._current = read, _State.of(model, dataset)
        self.report = self.evaluate()
        self.report["notes"] += notes
        if path:
            distributed.on_first(lambda: self.save(path, overwrite=True))
        return self

    def evaluate(self, data: Source | None = None, ks: Sequence[int] = KS) -> dict[str, Any]:
        """Metrics on the held-out events of `data`, by default the model's own.

        `data` is read and split as the training data was. The model draws on its training part.
        """
        if not ks or min(ks) < 1:
            raise InputError("each k must be at least 1")
        model, dataset, _ = self._state
        if data is not None:
            dataset = without_trained(load(data, self.options, dataset), dataset)
            model = _grown(model, self.data, dataset)
        return {"model": self.name, **report(model, dataset, self.new_items_only, tuple(ks))}

    def recommend(
        self,
        members: Iterable[object] = (),
        k: int = 10,
        *,
        group: object = None,
        newcomers: Iterable[Iterable[object]] = (),
        context: Mapping[str, object] | None = None,
        allow: Iterable[object] | None = None,
        exclude: Iterable[object] = (),
        where: Sequence[str] | Mapping[str, object] | str = (),
        new_items_only: bool | None = None,
        explain: bool = False,
    ) -> pd.DataFrame:
        """The k best items, or all that remain: `item`, `score`, and `title` where known.

        `attrs` holds `unknown_members`, and `fallback` if nobody is known.

        Args:
            members, group: user ids, or a known group's id.
            newcomers: more members, each given as a list of items.
            context: for a rating model, as {"Class": "DB"}.
            allow, exclude: item ids.
            where: conditions on the items table, as ["city=Paris", "capacity>=6"].
            explain: add the column `evidence`, and `member_weights` to `attrs`.
        """
        model, data, index = self._state
        members, newcomers = id_list(members), list(newcomers)
        if members and group is not None:
            raise InputError("give members or a group, not both")
        if newcomers and model.rates:
            raise InputError("a rating model takes no newcomers, who have no ratings")
        found = resolve(index, [Request(members, group, newcomers)], context)
        if found.errors:
            raise InputError(found.errors[0])
        closed, unknown_items = Filters(allow, exclude, where).closed(index)
        scores, items = (
            a[0]
            for a in top_items(
                model, index, found, _count(k), closed, self._only_new(new_items_only)
            )
        )
        scores, items = scores[items >= 0], items[items >= 0]
        columns = {"item": data.items.names[items], "score": scores.astype(float)}
        if (names := index.cached(titles)) is not None:
            columns["title"] = names.take(items).to_numpy(zero_copy_only=False)
        attrs: dict[str, Any] = {"unknown_members": found.unknown.get(0, [])}
        _warn("members", attrs["unknown_members"])
        _warn("items", found.unknown_items + unknown_items)
        if found.fallback:
            attrs["fallback"] = _FALLBACK
        if explain:
            columns["evidence"] = model.explain(index, found.groups, items)
            weights = None if found.fallback else model.member_weights(index, found.groups)
            people = [
                data.users.names[u] if u >= 0 else f"newcomer {-u}"
                for u in found.groups.members.items
            ]
            attrs["member_weights"] = (
                {} if weights is None else dict(zip(people, weights.tolist(), strict=True))
            )
        frame = pd.DataFrame(columns, copy=False)
        frame.attrs = attrs
        return frame

    def recommend_many(
        self,
        groups: rosters.Requests,
        k: int = 10,
        *,
        output: str | Path | None = None,
        context: Mapping[str, object] | None = None,
        new_items_only: bool | None = None,
        **filters: Any,
    ) -> Any:
        """`recommend` for many groups: a DataFrame of `group`, `rank`, `item`, `score` and `note`.

        A group that cannot be served gets one row, with the cause as its note. With `output`, rows
        are streamed to that CSV, TSV or Parquet file and the counts of groups are returned.

        Args:
            groups: lists of members, a mapping from names to them, or a table (docs/api.md).
            filters: `allow`, `exclude` and `where`.
        """
        model, data, index = self._state
        closed, unknown_items = Filters(**filters).closed(index)
        _warn("items", unknown_items)
        requests = rosters.read_requests(groups, self.options.columns, data)
        size = max(min(model.batch_groups, 2_000_000 // min(_count(k), index.items)), 1)
        counts = {"groups": 0, "failed": 0, "with_unknown_members": 0}

        def chunks() -> Iterator[pa.Table]:
            while (chunk := list(itertools.islice(requests, size))) or not counts["groups"]:
                if not chunk:
                    raise InputError("there are no groups to recommend for")
                found = resolve(index, [request for _, request in chunk], context)
                best = top_items(model, index, found, k, closed, self._only_new(new_items_only))
                notes = {
                    i: f"unknown members: {sample(names)}" for i, names in found.unknown.items()
                }
                notes |= dict.fromkeys(found.fallback, f"fallback: {_FALLBACK}") | found.errors
                rows, items = batch.rows_of(
                    [name for name, _ in chunk], *best, data.items.array, notes
                )
                if (names := index.cached(titles)) is not None:
                    rows = rows.add_column(3, "title", names.take(items))
                counts["groups"] += len(chunk)
                counts["failed"] += len(found.errors)
                counts["with_unknown_members"] += len(found.unknown)
                yield rows

        if output is None:
            return pa.concat_tables(chunks()).to_pandas()
        batch.write(chunks(), Path(output))
        return counts

    def predict(self, rows: TableSource) -> pd.DataFrame:
        """A rating model's `prediction` for rows of `item`, `group` or `members`, and whichever
        contexts and criteria are known. `note` names what the model has never seen."""
        model, _, index = self._state
        if not model.rates:
            raise InputError(f"{self.name} ranks items; predict needs a rating model")
        return predictions.predict(model, index, rows, self.options.columns)

    def add(self, data: Source) -> Self:
        """Takes in new `members`, `user_items`, `group_items` and `items`, with no training."""
        with self._writing:
            model, before, _ = self._state
            if model.rates:
                raise InputError("a rating model cannot take in new rows; train it again")
            after = updates.with_events(before, data, self.options)
            self._current = _State.of(_grown(model, before, after), after)
        return self

    def remove_users(self, users: Iterable[object]) -> Self:
        """Deletes the users' ids and records. What shared weights learned from them stays."""
        with self._writing:
            model, before, _ = self._state
            names = id_list(users)
            after = removal.without_users(before, names)
            numbers = np.array([before.users.lookup[name] for name in names], np.int64)
            self._current = _State.of(model.without_users(numbers), after)
            self.report = {**self.report, "notes": []}  # they may quote ids
        return self

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Writes a model folder. It holds the data too, so guard it as you do the data."""
        path, (model, data, _) = Path(path), self._state
        folder.claim(path, overwrite)
        content = {
            "version": __version__,
            "model": self.name,
            "settings": dataclasses.asdict(model.settings),
            "seed": self.seed,
            "new_items_only": self.new_items_only,
            "data_options": dataclasses.asdict(self.options),
            "run": self._run,
            "report": self.report,
            "history": self.history,
        }
        folder.write(
            path, folder.MODEL, content, {"weights": model.state_dict(), **datasets.pack(data)}
        )
        folder.write_json(path / folder.REPORT, self.report)
        if self.history:
            from .plots import training_curve

            training_curve(self.history, path / folder.CURVE)
        else:
            (path / folder.CURVE).unlink(missing_ok=True)

    @classmethod
    def load(cls, path: str | Path, device: str | torch.device = "cpu") -> Self:
        device = find_device(device)
        content, parts = folder.read(Path(path), folder.MODEL)
        try:
            chosen = {name: content[name] for name in ("model", "seed", "new_items_only")}
            self = cls(**chosen, device=device, **content["settings"])
            self.options = DataOptions.of(content["data_options"])
            self.report, self.history = content["report"], content["history"]
            self._run = content["run"]
            data = datasets.unpack(parts)
            with torch.random.fork_rng([]):
                model = fitting.build(content["model"], data, content["settings"])
            model.load_state_dict(parts["weights"])
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
            raise InputError(f"{Path(path) / folder.MODEL} is damaged ({cause})") from error
        self._current = _State.of(model.to(device), data)
        return self

    def _only_new(self, asked: bool | None) -> bool:
        return self.new_items_only if asked is None else asked


def _count(k: int) -> int:
    if not isinstance(k, int | np.integer) or k < 1:
        raise InputError(f"k must be a whole number of at least 1, not {k!r}")
    return int(k)


def _warn(kind: str, unknown: list[str]) -> None:
    if unknown:
        warnings.warn(
            f"unknown {kind} were left out: {sample(unknown, 10)}", UnknownIdWarning, stacklevel=3
        )


def _grown(model: Model, before: Dataset, after: Dataset) -> Model:
    if len(before.items) != len(after.items):
        model = copy.deepcopy(model)
        model.grow(after)
    return model
