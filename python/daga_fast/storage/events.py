"""The events that a server has acknowledged, in an SQLite file in the model folder.

They are kept for good, in their own ids, so that any model of that folder can take them in. A
manifest records how far its parts already hold them. Writers hold the folder's lock.
"""

import os
import secrets
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from . import folder
from .files import sync

Events = dict[str, list[dict[str, Any]]]  # rows by table, with our column names and ids as text
TIME = "timestamp"  # the column of their times, as a context may be named "time"


class Position(NamedTuple):
    """An entry's place. The random token tells it from the same number in another store."""

    number: int
    token: str


START = Position(0, "")


class Entry(NamedTuple):
    position: Position
    events: Events


class EventStore:
    """One connection, for one thread at a time."""

    def __init__(self, path: Path, *, writing: bool) -> None:
        self.path = path / folder.EVENTS
        if writing:
            folder.create(self.path)
        self._inode = self.path.stat().st_ino
        # SQLite would want to make its log even to read. With no log, nobody is writing.
        frozen = not (os.access(path, os.W_OK) or Path(f"{self.path}-wal").exists())
        address = self.path.resolve().as_uri() + ("?immutable=1" if frozen else "?mode=rw")
        with self._errors():
            self._db = sqlite3.connect(address, timeout=60, uri=True, check_same_thread=False)
            self._db.executescript("PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY")
            if writing:
                self._db.executescript(
                    "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                    "CREATE TABLE IF NOT EXISTS events"
                    " (number INTEGER PRIMARY KEY, token TEXT NOT NULL, tables TEXT NOT NULL)"
                )
                sync(path)

    def close(self) -> None:
        self._db.close()

    def is_in_place(self) -> bool:
        """False once the file, or the whole folder, was moved or deleted."""
        return self.path.exists() and self.path.stat().st_ino == self._inode

    def after(self, position: Position) -> list[Entry]:
        """The later entries; all of them if the position is another store's."""
        with self._errors():
            if not self._db.execute("SELECT 1 FROM sqlite_master").fetchone():
                return []  # its first writer is only now making the table
            rows = self._db.execute(
                "SELECT number, token, tables FROM events WHERE number > coalesce("
                " (SELECT number FROM events WHERE number = ? AND token = ?), 0) ORDER BY number",
                position,
            )
            return [
                Entry(Position(number, token), msgspec.json.decode(tables))
                for number, token, tables in rows
            ]

    def append(self, batch: Iterable[Events]) -> Position:
        """Returns when all are on the disk, with the last one's position."""
        return self._insert((secrets.token_hex(8), events) for events in batch)

    def take_over(self, other: "EventStore") -> None:
        """Appends the entries of `other` that this store lacks."""
        known = {entry.position.token for entry in self.after(START)}
        entries = ((entry.position.token, entry.events) for entry in other.after(START))
        self._insert((token, events) for token, events in entries if token not in known)

    def rewrite(self, change: Callable[[list[Entry]], list[Entry]]) -> None:
        """Replaces entries, and leaves none of their old bytes in the file or its log."""
        entries = self.after(START)
        changed = [new for old, new in zip(entries, change(entries), strict=True) if new != old]
        with self._errors():
            with self._db:
                self._db.executemany(
                    "UPDATE events SET tables = ? WHERE number = ?",
                    ((_encoded(entry.events), entry.position.number) for entry in changed),
                )
            self._db.execute("VACUUM")
            busy, *_ = self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        if busy:
            raise OSError(f"{self.path}: another program keeps reading it, so old rows remain")

    def _insert(self, entries: Iterable[tuple[str, Events]]) -> Position:
        with self._errors(), self._db:
            self._db.executemany(
                "INSERT INTO events (token, tables) VALUES (?, ?)",
                ((token, _encoded(events)) for token, events in entries),
            )
            newest = "SELECT number, token FROM events ORDER BY number DESC LIMIT 1"
            return Position(*self._db.execute(newest).fetchone() or START)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, msgspec.DecodeError) as error:
            raise OSError(f"{self.path}: {error}") from error


def stored(path: Path, *, after: Position) -> list[Entry]:
    """The folder's entries after a position; none if it has no store."""
    if not (path / folder.EVENTS).exists():
        return []
    with closing(EventStore(path, writing=False)) as store:
        return store.after(after)


def _encoded(events: Events) -> str:
    return msgspec.json.encode(events).decode()
