"""Each command: its arguments in, and its result out as an object and as text."""

import dataclasses
import itertools
import platform
import tomllib
from argparse import Namespace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import torch

from .. import __version__, comparison, ops
from ..data import DataOptions, generate
from ..data import prepare as preparing
from ..data.ids import split_ids
from ..errors import InputError
from ..models import MODELS
from ..recommender import Recommender
from ..runtime import find_device
from ..serving import batch
from ..settings import literal
from ..storage.files import replacing
from ..training import distributed
from . import text

Result = tuple[dict[str, Any], str]
_DATA_OPTIONS = {field.name for field in dataclasses.fields(DataOptions)}


def _configuration(args: Namespace) -> tuple[dict[str, Any], dict[str, Any]]:
    """The model's settings and the data options: the file's, then the command line's."""
    values: dict[str, Any] = {}
    if args.config:
        try:
            values = tomllib.loads(Path(args.config).read_text(encoding="utf-8-sig"))
        except ValueError as error:
            raise InputError(f"{args.config} is not TOML: {error}") from error
    values |= {name: literal(value) for name, value in args.set}
    flags = {
        name: getattr(args, name, None)
        for name in ("model", "seed", "criteria", "contexts", "time_format")
    }
    values |= {name: value for name, value in flags.items() if value is not None}
    if args.column:
        values["columns"] = {**values.get("columns", {}), **dict(args.column)}
    options = {name: values.pop(name) for name in _DATA_OPTIONS & set(values)}
    if args.new_items_only:
        values["new_items_only"] = True
    return values, options


def _items(frame: pd.DataFrame) -> dict[str, Any]:
    return {"items": frame.to_dict("records"), **frame.attrs}


def demo(args: Namespace) -> Result:
    tables = generate.interactions()
    model = Recommender(device=args.device, progress=True, width=96, pretrain_epochs=15).fit(tables)
    members = tables["members"].query("group == 0")["user"].drop_duplicates().astype(str).tolist()
    items = model.recommend(members, 5)
    heading = f"\nFor users {', '.join(members)}:"
    shown = "\n".join([text.report(model.report), heading, text.recommendations(items)])
    return {**model.report, "members": members, **_items(items)}, shown


def prepare(args: Namespace) -> Result:
    out = Path(args.out)
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} is not an empty folder; choose another")
    same = {
        name: getattr(args, name)
        for name in ("window", "friends", "where", "guest_separator", "time_format")
    }
    prepared = preparing.prepare(
        args.log, columns=dict(args.column), ignore_users=args.ignore_user, **same
    )
    out.mkdir(parents=True, exist_ok=True)
    for name, table in prepared.tables.items():
        with replacing(out / f"{name}.parquet") as partial:  # Parquet keeps every id as it is
            table.to_parquet(partial, index=False)
    return prepared.report, text.mapping(prepared.report)


def train(args: Namespace) -> Result:
    settings, options = _configuration(args)
    model = Recommender(**{**settings, "device": args.device, "progress": True})
    model.fit(args.data, out=args.out, resume=args.resume, overwrite=args.overwrite, **options)
    distributed.leave()
    return model.report, text.report(model.report)


def evaluate(args: Namespace) -> Result:
    device = distributed.join(find_device(args.device))
    report = Recommender.load(args.folder, device).evaluate(args.data, args.k)
    distributed.leave()
    return report, text.report(report)


def recommend(args: Namespace) -> Result:
    if bool(args.groups) != bool(args.output):
        raise InputError("--groups and --output go together")
    if args.groups and (args.member or args.newcomer or args.explain):
        raise InputError("--member, --newcomer and --explain are for one group, not for --groups")
    model = Recommender.load(args.folder, args.device)

    def ids(value: str, known: dict[str, int]) -> list[str]:
        """A value that is one known id as it stands is not split at its commas."""
        parts = split_ids(value)
        return [value] if value.strip() in known and not all(p in known for p in parts) else parts

    users, items = model.data.users.lookup, model.data.items.lookup
    options = {
        "context": dict(args.context),
        "allow": None if args.allow is None else ids(args.allow, items),
        "exclude": ids(args.exclude, items),
        "where": args.where,
        "new_items_only": args.new_items_only,
    }
    if args.groups:
        counts = model.recommend_many(
            args.groups, args.k, output=_output(args.output, args.groups), **options
        )
        return {**counts, "output": args.output}, text.mapping(counts)
    frame = model.recommend(
        ids(args.members or "", users) + args.member,
        args.k,
        group=args.group,
        newcomers=[ids(value, items) for value in args.newcomer],
        explain=args.explain,
        **options,
    )
    return _items(frame), text.recommendations(frame)


def _output(output: str, source: str) -> Path:
    if Path(output).exists() and Path(output).samefile(source):
        raise InputError(f"--output would overwrite the input, {source}")
    return Path(output)


def predict(args: Namespace) -> Result:
    frame = Recommender.load(args.folder, args.device).predict(args.rows)
    if not args.output:
        return {"predictions": frame.to_dict("records")}, text.table(frame, index=False)
    batch.write(
        [pa.Table.from_pandas(frame, preserve_index=False)], _output(args.output, args.rows)
    )
    result = {"rows": len(frame), "output": args.output}
    return result, text.mapping(result)


def update(args: Namespace) -> Result:
    if not (args.add or args.remove_user):
        raise InputError("update needs --add or --remove-user")
    model = Recommender.load(args.folder)
    before = model.data
    if args.add:
        model.add(args.add)
    if args.remove_user:
        model.remove_users(args.remove_user)
    model.save(args.folder, overwrite=True)
    names = "group_items", "user_items", "group_ratings", "user_ratings"
    result = {
        "change_in_rows": {n: len(getattr(model.data, n)) - len(getattr(before, n)) for n in names}
    }
    return result, text.mapping(result)


def compare(args: Namespace) -> Result:
    from .. import plots

    fresh = (Path(f"compare{n or ''}.png") for n in itertools.count())
    plot = Path(args.plot) if args.plot else next(path for path in fresh if not path.exists())
    if not plot.parent.is_dir():
        raise InputError(f"{plot.parent} is not a folder")
    settings, options = _configuration(args)
    common = {
        "device": args.device,
        "progress": True,
        "new_items_only": settings.pop("new_items_only", False),
    }
    table = comparison.compare(
        args.data, args.models, args.seeds, settings=settings, options=options, **common
    )
    metrics = text.headline(
        [c for c in table.columns[1:] if c != "seconds" and not c.endswith(" sd")]
    )
    distributed.on_first(lambda: plots.comparison(table, metrics[:4], plot))
    distributed.leave()
    cells = {
        m: table[m].map("{:.4f}".format) + table[f"{m} sd"].map(" ± {:.4f}".format) for m in metrics
    }
    shown = pd.DataFrame(
        {"model": table["model"], **cells, "seconds": table["seconds"].round().astype(int)}
    )
    summary = f"Test metrics, mean ± sd over seeds {args.seeds}; plot in {plot}"
    return {
        "results": table.to_dict("records"),
        "plot": str(plot),
    }, f"{text.table(shown, index=False)}\n{summary}"


def info(args: Namespace) -> Result:
    result = {
        "daga_fast": __version__,
        "python": platform.python_version(),
        "torch": torch.__version__,
        "threads": torch.get_num_threads(),
        "gpus": [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())],
        "models": list(MODELS),
        "kernels": ops.kernel_report(),
    }
    return result, text.mapping({**result, "models": ", ".join(MODELS)})
