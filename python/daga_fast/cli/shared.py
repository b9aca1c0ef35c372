"""What several commands need."""

import dataclasses
import tomllib
from argparse import Namespace
from pathlib import Path
from typing import Any

from ..data import DataOptions, Source
from ..data.load import with_files
from ..errors import InputError
from ..settings import checked, literal

Result = tuple[dict[str, Any], str]  # for --json, and as text
_DATA_OPTIONS = {field.name for field in dataclasses.fields(DataOptions)}


def configuration(args: Namespace) -> tuple[dict[str, Any], dict[str, Any]]:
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
        for name in ("model", "seed", "criteria", "contexts", "time_format", "encoding")
    }
    values |= {name: value for name, value in flags.items() if value is not None}
    if args.column:
        configured = checked("columns", values.get("columns", {}), dict[str, str])
        values["columns"] = configured | by_name("--column", args.column)
    options = {name: values.pop(name) for name in _DATA_OPTIONS & set(values)}
    if args.new_items_only:
        values["new_items_only"] = True
    return values, options


def by_name(option: str, pairs: list[tuple[str, str]]) -> dict[str, str]:
    """The NAME=VALUE pairs of a repeated option, of which none may override another."""
    values: dict[str, str] = {}
    for name, value in pairs:
        if values.setdefault(name, value) != value:
            raise InputError(f"{option} gives {name} twice, as {values[name]!r} and {value!r}")
    return values


def data_source(data: str | None, args: Namespace) -> Source:
    """DATA together with the files of --table."""
    return with_files(data, by_name("--table", args.table))


def output_path(output: str, source: str) -> Path:
    if Path(output).exists() and Path(output).samefile(source):
        raise InputError(f"--output would overwrite the input, {source}")
    return Path(output)
