"""A data folder: which file is which table, and how one is written."""

import difflib
import os
import shutil
import uuid
from collections.abc import Collection, Mapping
from pathlib import Path

import pandas as pd

from ...errors import InputError
from .files import SUFFIXES, format_of
from .table import TableSource
from .values import key, sample

UNFINISHED = ".daga-fast-unfinished"  # stands in a folder while `prepare` fills it


class Files(dict[str, TableSource]):
    """Tables by name, with what else their folder holds."""

    unread: Collection[str] = ()


def find_files(folder: Path, tables: Collection[str], given: Mapping[str, str | Path]) -> Files:
    """The files named after `tables`, unless another is `given` for one."""
    if (folder / UNFINISHED).exists():
        raise InputError(f"{folder} was left unfinished by `prepare`; empty it and run that again")
    taken = {Path(path).resolve() for path in given.values()}
    files, others = Files(), []
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "~$")) or path.resolve() in taken:
            continue
        name, readable = _stem(path), path.is_dir() or format_of(path) in SUFFIXES
        if name not in tables or name in given or not readable:
            others.append(path)
        elif name in files:
            raise InputError(f"{files[name]} and {path} are the same table; keep one")
        else:
            files[name] = path
    files.update(given)
    absent = [name for name in tables if name not in files]
    for path in others:
        if meant := _meant(path, tables, absent):
            raise InputError(
                f"{path} looks meant for the table {meant}. Name it {meant}, ending in one of "
                f"{', '.join(SUFFIXES)}, give it as --table {meant}=FILE, or move it away"
            )
    if not files:
        raise InputError(
            f"{folder} holds none of {', '.join(tables)} as a table file; it has "
            f"{sample((path.name for path in others), 6) or 'no files'}. Give a file of any name "
            "as --table NAME=FILE"
        )
    files.unread = [path.name for path in others]
    return files


def _stem(path: Path) -> str:
    return key(path.name.partition(".")[0].replace("-", " "))


def _meant(path: Path, tables: Collection[str], absent: list[str]) -> str | None:
    """The absent table that a file's name misspells, extends, or has with an unknown ending."""
    name = _stem(path)
    if name in tables:
        return name if name in absent else None
    if format_of(path) not in SUFFIXES:
        return None
    close = difflib.get_close_matches(name, tables, n=1, cutoff=0.8)
    extended = [table for table in tables if "_" in table and table in name]
    return next((table for table in extended or close if table in absent), None)


def check_empty(folder: Path) -> None:
    """Refuses a place to which a data folder cannot be written."""
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder; choose another")


def write_folder(folder: Path, tables: Mapping[str, pd.DataFrame]) -> None:
    """All of the tables or none, as Parquet, which keeps every id as it is.

    A new folder appears whole, by one rename. One that exists may be a mount or somebody's working
    directory, so it stays, and holds UNFINISHED until the last table is in.
    """
    check_empty(folder)
    existed = folder.exists()
    folder.parent.mkdir(parents=True, exist_ok=True)
    staging = (
        folder / UNFINISHED if existed else folder.with_name(f"{UNFINISHED}-{uuid.uuid4().hex}")
    )
    staging.mkdir()
    files = [f"{name}.parquet" for name in tables]
    try:
        for file, table in zip(files, tables.values(), strict=True):
            with (staging / file).open("wb") as stream:
                table.to_parquet(stream, index=False)
                stream.flush()
                os.fsync(stream.fileno())
        if existed:
            for file in files:
                (staging / file).rename(folder / file)
            staging.rmdir()
        else:
            staging.rename(folder)
    except BaseException:
        for file in files if existed else ():
            (folder / file).unlink(missing_ok=True)
        shutil.rmtree(staging, ignore_errors=True)
        raise
