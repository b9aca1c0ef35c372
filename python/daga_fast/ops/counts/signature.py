"""What the counts take and give."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from torch import Tensor


@dataclass
class Requests:
    members: np.ndarray  # users, end to end; -1 - n stands for the n-th newcomer
    offsets: np.ndarray  # [requests + 1]
    groups: np.ndarray  # [requests], -1 for one never seen
    newcomer_items: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    newcomer_offsets: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int64))
    newcomer_counts: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))
    # [requests]. Without one, or with NaN, a request is as of the newest visit at an unknown hour.
    seconds: np.ndarray | None = None
    calendar: bool = True  # whether seconds tell the hour and the day of the week
    near: np.ndarray | None = None  # [requests, 2]: latitude and longitude, NaN for none
    contexts: np.ndarray | None = None  # [requests, contexts]: values, -1 for none


class Search(NamedTuple):
    """How the items are found that occur with a group's own, and its members'."""

    related: int  # such items that become candidates
    related_per_item: int  # and so many more for each item of the group's own
    neighbours: int  # the most groups that its own items are regressed on
    regression_step: float  # the share of an exact step of coordinate descent
    regression_by_rarity: bool  # whether an item weighs 1 / sqrt(1 + its groups) there, or 1


class Counted(NamedTuple):
    items: np.ndarray  # each request's candidates, end to end
    offsets: np.ndarray  # [requests + 1]
    counts: Tensor  # [candidates, counts], in float32


class Network(NamedTuple):
    """tanh(tanh(counts @ w1 + b1) @ w2 + b2) @ slopes + offset. Its inputs are PLAIN_COUNTS, or
    those and SITUATION_COUNTS."""

    w1: np.ndarray  # [counts, hidden]
    b1: np.ndarray
    w2: np.ndarray  # [hidden, hidden]
    b2: np.ndarray
    slopes: np.ndarray
    offset: float


class Lifted(NamedTuple):
    items: np.ndarray
    offsets: np.ndarray
    lifts: np.ndarray  # [candidates], in float32
