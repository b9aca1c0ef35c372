"""A data set in memory: id maps, and tables of their numbers."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from ..errors import InputError
from .ids import Ids
from .lists import Lists

TRAIN, VALIDATION, TEST = range(3)
SPLITS = ("train", "validation", "test")
COLUMNS = ("group", "user", "item", "time", "booking", "split", "rating", "members", "friend")
EVENT_TABLES = ("user_items", "group_items", "user_ratings", "group_ratings")


@dataclass(frozen=True)
class DataOptions:
    """How to read and split a data set. docs/data.md describes each option."""

    columns: dict[str, str] = field(default_factory=dict)
    criteria: list[str] | None = None
    contexts: list[str] | None = None
    time_format: str | None = None
    split: str = "auto"
    held_out: list[float] = field(default_factory=lambda: [0.1, 0.1])
    split_seed: int = 0
    copies: str = "auto"
    individual_histories: bool = True

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        """From a caller's or a file's values, checked."""
        defaults = {**vars(cls()), "criteria": [], "contexts": [], "time_format": ""}
        values: dict[str, Any] = {
            n: list(v) if isinstance(v, tuple) else v for n, v in options.items() if v is not None
        }
        for name, value in values.items():
            if name not in defaults:
                raise InputError(f"{name!r} is none of the data options {', '.join(defaults)}")
            if not isinstance(value, kind := type(defaults[name])):
                raise InputError(f"{name} must be of type {kind.__name__}, not {value!r}")
        return cls(**values)

    def __post_init__(self) -> None:
        choices = {
            "split": ("auto", "time", "group", "event"),
            "copies": ("auto", "all", "one", "none"),
        }
        for name, allowed in choices.items():
            if getattr(self, name) not in allowed:
                raise InputError(f"{name} must be one of {', '.join(allowed)}")
        if unknown := set(self.columns) - set(COLUMNS):
            raise InputError(f"{unknown.pop()!r} is none of the columns {', '.join(COLUMNS)}")
        if len(self.held_out) != 2 or min(self.held_out) < 0 or sum(self.held_out) >= 1:
            raise InputError("held_out is the validation and test shares, together below 1")


@dataclass(frozen=True, eq=False)
class Dataset:
    """Every table of events has `owner` (a user or a group), `item` and `split`.

    Interactions may have `time` and `booking`, and group visits a `recorder`: the one member whose
    history held the visit, or -1.
    Ratings have `rating`, `criterion0`... (NaN where
    empty) and `context0`... (-1 where empty).
    """

    users: Ids
    items: Ids
    groups: Ids
    members: Lists
    user_items: pd.DataFrame
    group_items: pd.DataFrame
    user_ratings: pd.DataFrame
    group_ratings: pd.DataFrame
    criteria: list[str] = field(default_factory=list)
    contexts: dict[str, list[str]] = field(default_factory=dict)  # each one's values
    eligible: dict[str, dict[str, list[int]]] = field(default_factory=dict)  # by context and value
    item_columns: dict[str, list[str]] = field(default_factory=dict)  # one cell for each item
    # What is held out together: "time", "group" or "event".
    holdout: str = "group"
    # Whether a member's history takes in their groups' visits. `user_items` then has no copies.
    joined: bool = True
    copies: str = "none"  # how many members' histories held a copy of each group visit
    solo: bool = False  # there were no group visits, so each user stands as a group of one
    dates: bool = False  # whether times are dates, not plain numbers
    # Test events of a published split are never drawn on. Its validation events are, if they were
    # carved from its training set.
    published: bool = False
    carved: bool = False
    negatives: Lists | None = None  # for each test event, under the sampled protocol
    notes: list[str] = field(default_factory=list)

    @property
    def timed(self) -> bool:
        return "time" in self.group_items

    @cached_property
    def group_of_members(self) -> dict[bytes, int]:
        """The first group with each set of members, by the bytes of their sorted numbers."""
        return {self.members[g].tobytes(): g for g in range(len(self.members) - 1, -1, -1)}

    def up_to(self, split: int) -> Self:
        """Without the events of later splits."""
        tables = {name: getattr(self, name) for name in EVENT_TABLES}
        return replace(self, **{name: _rows(t, t["split"] <= split) for name, t in tables.items()})

    def known_before(self, split: int) -> Self:
        """What a model may draw on when it is judged on `split`."""
        return self.up_to(VALIDATION if self.carved and split == TEST else TRAIN)

    def servable(self) -> Self:
        """What a model may draw on when it recommends."""
        return self.known_before(TEST) if self.published else self


def _rows(table: pd.DataFrame, wanted: pd.Series) -> pd.DataFrame:
    return table if wanted.all() else table[wanted]


def events(owners: object = (), items: object = (), split: object = TRAIN) -> pd.DataFrame:
    frame = pd.DataFrame(
        {"owner": np.asarray(owners, np.int32), "item": np.asarray(items, np.int32)}
    )
    frame["split"] = np.broadcast_to(np.asarray(split, np.int8), len(frame))
    return frame
