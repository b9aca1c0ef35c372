"""The one object that most users need."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self

import msgspec
import pandas as pd
import torch

from .data import DataOptions, Dataset, Source, load
from .data.ids import id_list
from .data.io.table import TableSource
from .default_dtype import float32_by_default
from .errors import InputError
from .evaluation.cases import Cases
from .evaluation.exports import Exports
from .evaluation.ranking import KS
from .evaluation.report import Judged, judged_on
from .models import MODELS, Model, Rater, settings_for
from .models.id_tables import IdKind
from .models.own import Choice, name_of
from .models.vectors import vectors
from .runtime import find_device
from .serving import answers, batch, predictions, rosters
from .serving.filters import Filters
from .serving.live import Live
from .serving.query import Query
from .serving.requests import Request
from .settings import Seed, Size, checked
from .storage import trained as storage
from .storage.trained import Trained
from .training import distributed
from .training.resuming import RunFolder
from .training.run import Run
from .training.warm import WarmStart

Conditions = Sequence[str] | Mapping[str, object] | str


class Recommender:
    """Trains a model on a log, and answers in the log's own ids.

    Args:
        model: a name from `daga_fast.models.MODELS`, or a class of your own (docs/research.md).
            By default the one that suits the data, or a baseline if that clearly wins validation.
        new_items_only: train, evaluate and recommend for items that no member has had.
        progress: show progress bars on stderr.
        settings: the model's settings; docs/models.md lists them.
    """

    def __init__(
        self,
        model: Choice | None = None,
        *,
        device: str | torch.device = "cpu",
        seed: int = 0,
        new_items_only: bool = False,
        progress: bool = False,
        **settings: Any,
    ) -> None:
        if model is not None:
            settings_for(model, settings)
        self._run = Run(
            model=model,
            settings=settings,
            seed=checked("seed", seed, Seed),
            device=find_device(device),
            new_items_only=checked("new_items_only", new_items_only, bool),
            progress=checked("progress", progress, bool),
        )
        self._fitted: tuple[Trained, Live] | None = None

    @property
    def name(self) -> str | None:
        """Of the model that is served, or before training of the one that was asked for."""
        asked = self._run.model
        return self._trained.name if self._fitted else None if asked is None else name_of(asked)

    @property
    def device(self) -> torch.device:
        return self._run.device

    @property
    def seed(self) -> int:
        return self._run.seed

    @property
    def new_items_only(self) -> bool:
        return self._trained.new_items_only if self._fitted else self._run.new_items_only

    @property
    def options(self) -> DataOptions:
        return self._trained.options

    @property
    def report(self) -> dict[str, Any]:
        return self._trained.report if self._fitted else {}

    @property
    def history(self) -> list[dict[str, Any]]:
        return self._trained.history if self._fitted else []

    @property
    def model(self) -> Model:
        return self.live.model

    @property
    def data(self) -> Dataset:
        return self.live.data

    @float32_by_default()
    def fit(
        self,
        data: Source | Dataset,
        *,
        out: str | Path | None = None,
        resume: bool = False,
        overwrite: bool = False,
        start_from: str | Path | None = None,
        **options: Any,
    ) -> Self:
        """Trains, and leaves the metrics in `report`.

        Args:
            data: a known name, a folder, or tables by name.
            out: a model folder, which gets checkpoints and then the model.
            resume: go on from the checkpoint in `out`, if it has one. A finished run is loaded.
            start_from: a model folder whose weights and settings to start with. It may be `out`.
            options: fields of `DataOptions`.
        """
        self._run = replace(self._run, device=distributed.join(self.device))
        resume, overwrite = checked("resume", resume, bool), checked("overwrite", overwrite, bool)
        if resume and out is None:
            raise InputError("resume needs `out`, the folder that holds the checkpoint")
        reading = DataOptions.of({"split_seed": self.seed, **options})
        if options and isinstance(data, Dataset):
            raise InputError(f"{', '.join(options)} cannot apply to data that is already loaded")
        run, warm = self._run, None
        if start_from is not None:
            own_class = run.model if isinstance(run.model, type) else None
            warm = WarmStart(storage.load(Path(start_from), run.device, own_class), run.model)
            run = replace(run, new_items_only=run.new_items_only or warm.earlier.new_items_only)
        folder = None if out is None else RunFolder(Path(out), resume=resume, overwrite=overwrite)
        read = warm.load if warm else load
        dataset = data if isinstance(data, Dataset) else read(data, reading)
        return self._serve(run.train(dataset, reading, folder, warm))

    def evaluate(
        self,
        data: Source | None = None,
        ks: Sequence[int] = KS,
        *,
        per_group: str | Path | None = None,
        run: str | Path | None = None,
        qrels: str | Path | None = None,
    ) -> dict[str, Any]:
        """Metrics on the model's own held-out events, or on those of `data` (docs/splits.md).

        Args:
            per_group: a CSV, TSV or Parquet file for the table of the method of that name.
            run, qrels: files for the test's rankings and answers, in TREC's formats.
        """
        depths, exports = _depths(ks), Exports(per_group=per_group, run=run, qrels=qrels)
        exports.check(self.model)
        judged, name = self._judged(data), self._trained.name
        if exports.paths:
            exports.write(Cases(judged.model, judged.data, self.new_items_only, depths), name)
        return {"model": name, **judged.report(self.new_items_only, depths)}

    def per_group(self, data: Source | None = None, ks: Sequence[int] = KS) -> pd.DataFrame:
        """The test of `evaluate`, with a row for each of its cases (docs/research.md)."""
        judged = self._judged(data)
        return Cases(judged.model, judged.data, self.new_items_only, _depths(ks)).metrics()

    def vectors(self, kind: IdKind, ids: Iterable[object] | None = None) -> pd.DataFrame:
        """The vectors of "users", "groups" or "items", indexed by id: of `ids`, or of them all."""
        kind, names = checked("kind", kind, IdKind), None if ids is None else id_list(ids)
        with self.live.reading(Query()) as (model, index):
            return vectors(model, index, kind, names, model_name=self._trained.name)

    def recommend(
        self,
        members: Iterable[object] = (),
        k: int = 10,
        *,
        group: object = None,
        newcomers: Iterable[Iterable[object]] = (),
        context: Mapping[str, object] | None = None,
        time: object = None,
        near: Sequence[float] | str | None = None,
        strategy: str | None = None,
        weights: Mapping[object, float] | None = None,
        allow: Iterable[object] | None = None,
        exclude: Iterable[object] = (),
        where: Conditions = (),
        new_items_only: bool | None = None,
        explain: bool = False,
    ) -> pd.DataFrame:
        """The k best items, or all that remain: `item`, `score`, and `title` where known.

        `attrs` holds `unknown_members`, and `fallback` if nobody is known.

        Args:
            members, group: user ids, or a known group's id.
            newcomers: more members, each given as a list of items.
            context: as {"occasion": "lunch"}.
            time: when they go; by default as of the newest event, at an unknown hour.
            near: where they are, as (latitude, longitude).
            strategy: group, average, least-misery, most-pleasure or fair.
            weights: how much each member counts, by id; 1 for those left out.
            allow, exclude: item ids.
            where: conditions on the items table, as ["city=Paris", "capacity>=6"].
            explain: add `reason`, `member_scores` and `evidence`, and `member_weights` to `attrs`.
        """
        query = Query(
            context=context,
            time=time,
            near=near,
            strategy=strategy,
            weights=weights,
            filters=Filters(allow=allow, exclude=exclude, where=where),
            new_items_only=self._only_new(new_items_only),
        )
        request = Request.of_one(members, group, newcomers)
        k, explain = _count(k), checked("explain", explain, bool)
        with self.live.reading(query) as (model, index):
            return answers.recommend(model, index, request, query, k=k, explain=explain)

    def score(
        self,
        members: Iterable[object] = (),
        items: Iterable[object] = (),
        *,
        group: object = None,
        newcomers: Iterable[Iterable[object]] = (),
        context: Mapping[str, object] | None = None,
        time: object = None,
        near: Sequence[float] | str | None = None,
        strategy: str | None = None,
        weights: Mapping[object, float] | None = None,
        explain: bool = False,
    ) -> pd.DataFrame:
        """The score that `recommend` gives each of `items`: a row each, in the order given."""
        query = Query(context=context, time=time, near=near, strategy=strategy, weights=weights)
        request = Request.of_one(members, group, newcomers)
        names, explain = id_list(items), checked("explain", explain, bool)
        with self.live.reading(query) as (model, index):
            return answers.score(model, index, request, query, items=names, explain=explain)

    def recommend_many(
        self,
        groups: rosters.Requests,
        k: int = 10,
        *,
        output: str | Path | None = None,
        context: Mapping[str, object] | None = None,
        time: object = None,
        near: Sequence[float] | str | None = None,
        strategy: str | None = None,
        weights: Mapping[object, float] | None = None,
        allow: Iterable[object] | None = None,
        exclude: Iterable[object] = (),
        where: Conditions = (),
        new_items_only: bool | None = None,
    ) -> Any:
        """`recommend` for many groups: a DataFrame of `group`, `rank`, `item`, `score` and `note`.

        A group that cannot be served gets one row, with the cause as its note. With `output`, rows
        are streamed to that CSV, TSV or Parquet file and the counts of groups are returned.

        Args:
            groups: lists of members, a mapping from names to them, or a table (docs/api.md).
        """
        query = Query(
            context=context,
            time=time,
            near=near,
            strategy=strategy,
            weights=weights,
            filters=Filters(allow=allow, exclude=exclude, where=where),
            new_items_only=self._only_new(new_items_only),
        )
        with self.live.reading(query) as (model, index):
            requests = rosters.read_requests(
                groups,
                self.options.columns,
                users=index.user_ids.lookup,
                encoding=self.options.encoding,
            )
            stream = batch.Batch(model, index, requests, query, k=_count(k))
            return stream.frame() if output is None else stream.written_to(Path(output))

    def predict(self, rows: TableSource) -> pd.DataFrame:
        """A rating model's `prediction` for rows of `item`, `group` or `members`, and whichever
        contexts and criteria are known. `note` names what the model has never seen."""
        with self.live.reading(Query()) as (model, index):
            if not isinstance(model, Rater):
                raise InputError(f"{self.name} ranks items; predict needs a rating model")
            return predictions.predict(
                model, index, rows, self.options.columns, encoding=self.options.encoding
            )

    def add(self, data: Source) -> Self:
        """Takes in new members, events and items, with no training."""
        self.live.add(data, self.options)
        return self

    def remove_users(self, users: Iterable[object]) -> Self:
        """Deletes the users' ids and records. What shared weights learned from them stays."""
        self.live.remove_users(id_list(users))
        report = {**self.report, "notes": []}  # they may quote ids
        self._fitted = replace(self._trained, data=self.data, report=report), self.live
        return self

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Writes a model folder. It holds the data too, so guard it as you do the data."""
        current = replace(self._trained, model=self.model, data=self.data)
        storage.save(current, Path(path), overwrite=checked("overwrite", overwrite, bool))

    @classmethod
    def load(
        cls, path: str | Path, device: str | torch.device = "cpu", *, model: Choice | None = None
    ) -> Self:
        """A folder holds no code, so one of your own models needs its class as `model`."""
        return cls.of(storage.load(Path(path), find_device(device), model))

    @classmethod
    def of(cls, trained: Trained) -> Self:
        self = cls(
            trained.name if trained.name in MODELS else type(trained.model),
            device=trained.model.device,
            seed=trained.seed,
            new_items_only=trained.new_items_only,
            **vars(trained.model.settings),
        )
        return self._serve(trained)

    def _serve(self, trained: Trained) -> Self:
        self._fitted = trained, Live(trained.model, trained.data)
        return self

    def _require_fitted(self) -> tuple[Trained, Live]:
        if self._fitted is None:
            raise InputError("this Recommender is not trained; call fit or load first")
        return self._fitted

    @property
    def _trained(self) -> Trained:
        return self._require_fitted()[0]

    @property
    def live(self) -> Live:
        return self._require_fitted()[1]

    def _judged(self, data: Source | None) -> Judged:
        if data is None:
            return Judged(self.model, self.data)
        return judged_on(data, self.model, self.data, self.options)

    def _only_new(self, asked: bool | None) -> bool:
        return self.new_items_only if asked is None else checked("new_items_only", asked, bool)


def _depths(ks: Sequence[int]) -> tuple[int, ...]:
    return tuple(checked("each k", ks, Annotated[list[Size], msgspec.Meta(min_length=1)]))


def _count(k: int) -> int:
    return checked("k", k, Annotated[int, msgspec.Meta(ge=1)])
