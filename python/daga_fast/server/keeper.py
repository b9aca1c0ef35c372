"""Keeps the model in memory the same as its folder: the same weights, and the same events."""

import time
from dataclasses import dataclass
from pathlib import Path

import torch

from ..data import Dataset
from ..errors import InputError
from ..recommender import Recommender
from ..serving import answers
from ..serving.query import Query
from ..serving.requests import Request
from ..storage import events, folder, replay
from ..storage import trained as storage
from ..storage.events import Events, EventStore, Position
from . import notices, rows
from .bodies import Receipt, Tables

RETRY_SECONDS = 2.0  # between attempts to load a folder that cannot be loaded
_FEW_ENTRIES = 200  # more are quicker to take in by loading the folder


@dataclass
class Served:
    model: Recommender
    loaded: Dataset  # as it was when loaded
    stamp: object  # of the manifest
    position: Position  # of the last stored event that the model holds
    trained_at: float
    last_arrival: float  # of an event

    @classmethod
    def load(cls, path: Path, device: torch.device) -> "Served":
        stamp = folder.stamp(path, folder.MODEL)  # first: a later change then causes another load
        trained = storage.load(path, device)
        model, origin = Recommender.of(trained), trained.origin
        # The first add and the first answer build indexes, and no client should wait for that.
        model.add({})
        anyone = Request([next(iter(trained.data.users.lookup), "nobody")])
        query = Query(new_items_only=model.new_items_only)
        with model.live.reading(query) as (scorer, index):
            answers.recommend_each(scorer, index, [anyone], query, k=1)
        (position,) = origin.positions.values()
        return cls(model, trained.data, stamp, position, origin.trained_at, _last_written(path))

    @property
    def newest_event(self) -> float:
        return self.model.live.newest_time or self.last_arrival

    def add(self, new: Events) -> None:
        self.model.live.add(new, replay.reading(self.model.options))
        self.last_arrival = time.time()


class Keeper:
    """One thread calls its methods, and any may read `served`."""

    def __init__(self, path: Path, device: torch.device) -> None:
        self.path, self.device = path, device
        self.served = Served.load(path, device)
        self.loads, self.failed_loads = 1, 0
        self._store: EventStore | None = None  # opened by the first event
        self._next_attempt = 0.0

    def close(self) -> None:
        if self._store:
            self._store.close()

    def refresh(self) -> None:
        """Takes up a changed model, and events that another server has stored."""
        if self._store and not self._store.is_in_place() and self.path.is_dir():
            self._follow_folder(self._store)
        served = self.served
        if folder.stamp(self.path, folder.MODEL) != served.stamp:
            return self._reload()
        if self._store:
            entries = self._store.after(served.position)
        else:
            entries = events.stored(self.path, after=served.position)
        if len(entries) > _FEW_ENTRIES:
            return self._reload()
        try:
            for entry in entries:
                if entry.events:
                    served.add(entry.events)
                served.position = entry.position
        except InputError:  # they were meant for a model that has just replaced ours
            self._reload()

    def take(self, requests: list[Tables]) -> list[Receipt | InputError]:
        """Adds each request whole or not at all, and stores them with one wait for the disk.

        The lock keeps a removal from slipping between the check of a row and its storing.
        """
        with folder.locked(self.path):
            self._store = self._store or EventStore(self.path, writing=True)
            self.refresh()
            served, accepted = self.served, []
            outcomes: list[Receipt | InputError] = []
            try:
                for tables in requests:
                    try:
                        new, receipt = self._add(tables)
                    except InputError as error:
                        outcomes.append(error)
                    else:
                        outcomes.append(receipt)
                        accepted += [new] if new else []
                if accepted:
                    served.position = self._store.append(accepted)
            except Exception:
                served.stamp = object()  # it holds events that the store does not: load it anew
                raise
        return outcomes

    def _add(self, tables: Tables) -> tuple[Events, Receipt]:
        with notices.collected() as heard:
            new, notes = rows.storable(tables, self.served.loaded, self.served.model.options)
            if new:
                self.served.add(new)
        return new, Receipt({name: len(new.get(name, ())) for name in tables}, notes + heard)

    def _reload(self) -> None:
        if time.monotonic() < self._next_attempt:
            return
        try:
            self.served = Served.load(self.path, self.device)
        except Exception as error:
            if not self._next_attempt:  # once, not at each attempt
                notices.log.error(
                    "%s cannot be loaded (%s), so the previous model is still served; "
                    "`daga-fast evaluate` on it says why",
                    self.path,
                    type(error).__name__,
                )
            self.failed_loads += 1
            self._next_attempt = time.monotonic() + RETRY_SECONDS
        else:
            self.loads, self._next_attempt = self.loads + 1, 0.0
            notices.log.info("loaded %s anew", self.path)

    def _follow_folder(self, old: EventStore) -> None:
        """Another folder was moved to our path, so the events must move there too."""
        with folder.locked(self.path):
            new = EventStore(self.path, writing=True)
            new.take_over(old)
            self._store, self.served.stamp = new, object()
            old.close()


def _last_written(path: Path) -> float:
    files = (path / name for name in (folder.MODEL, folder.EVENTS))
    return max(file.stat().st_mtime for file in files if file.exists())
