"""What a folder's next model takes over from it: its removals, and its stored events."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ..data import DataOptions, Dataset, removal
from ..errors import InputError
from . import datasets, events, folder, replay
from .events import Entry, Position
from .folder import Manifest, Tensors


def taken(content: Manifest) -> Position:
    """Up to which stored event a manifest's parts hold."""
    return Position(*content.get("events", events.START))


def tombstones(content: Manifest) -> dict[str, list[str]]:
    return content.get("removed", {})


def saved_data(content: Manifest, parts: dict[str, Tensors]) -> Dataset:
    data = datasets.unpack(parts, content["daga_fast_format"])
    return replace(data, removed=data.removed.joined(tombstones(content)))


def with_removals(data: Dataset, path: Path) -> Dataset:
    """Without the users that were ever removed from the folder."""
    return removal.with_tombstones(data, tombstones(folder.manifest(path, folder.MODEL)))


def with_entries(data: Dataset, entries: list[Entry], options: DataOptions, path: Path) -> Dataset:
    """With entries that `data` is known not to hold."""
    return _with_log(data, [entry.events for entry in entries], options, path)


def with_whole_store(
    data: Dataset, entries: list[Entry], options: DataOptions, path: Path
) -> Dataset:
    """For data from elsewhere, which may hold some of the store's events already."""
    if not entries:
        return data
    log = [entry.events for entry in entries]
    try:
        content, parts = folder.read(path, folder.MODEL)
        previous, until = saved_data(content, parts), taken(content).number
        pending = [entry for entry in entries if entry.position.number > until]
        previous = with_entries(previous, pending, DataOptions.of(content["data_options"]), path)
    except InputError:  # the model that is being replaced is damaged
        return _with_log(data, log, options, path)
    data = _with_log(data, replay.beyond_export(log, data, previous), options, path)
    reduced = (previous.groups.names[group] for group in previous.removed.reduced_groups)
    groups = [data.groups.lookup[name] for name in reduced if name in data.groups.lookup]
    return replace(data, removed=data.removed.with_reduced_groups(groups))


def _with_log(data: Dataset, log: list[Any], options: DataOptions, path: Path) -> Dataset:
    try:
        return replay.with_stored(data, log, options)
    except InputError as error:
        raise InputError(
            f"the events in {path / folder.EVENTS} do not fit this model's data ({error}); "
            "use another folder, or move that file away to do without them"
        ) from error
