"""How a data set was split, and what follows from that for a model that is judged on it."""

from dataclasses import dataclass
from typing import Literal

from .lists import Lists

TRAIN, VALIDATION, TEST = range(3)
ADDED = TEST + 1  # events taken in after training, which a model's own evaluation never sees
SPLITS = ("train", "validation", "test")

Holdout = Literal["time", "group", "event"]


@dataclass(frozen=True, eq=False)
class Protocol:
    holdout: Holdout = "group"  # what is held out together
    published: bool = False  # the split is a benchmark's, whose test events are never drawn on
    carved_validation: bool = False  # taken from a given training set, so the test may draw on it
    negatives: Lists | None = None  # for each test event, under the sampled protocol
    users_as_groups: bool = False  # there are no group events, so each user is a group of one
    # Whether a member's history takes in their groups' visits. `user_items` then has no copies.
    joined_histories: bool = True
    replayed: bool = False  # each visit is judged as a request that knows what came before it
    seconds_per_unit: float = 1.0  # of the times
    calendar: bool = True  # whether times tell the hour and the day of the week
    default_strategy: str | None = None  # in place of the one that suits the data
    copies: str = "none"  # how many members' histories held a copy of each group visit
