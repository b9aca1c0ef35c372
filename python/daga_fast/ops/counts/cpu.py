"""The counts from csrc/evidence."""

import importlib
from typing import Any

import numpy as np
import torch

from ...runtime import empty
from .signature import Counted, Requests

_native = importlib.import_module("daga_fast._evidence")
_FLOAT = torch.zeros(0, dtype=torch.float32, device="cpu")

Graph: Any = _native.Graph  # who went where and when; it takes in visits one at a time or in bulk
Party: Any = _native.Party
PLAIN_COUNTS: list[str] = _native.PLAIN_COUNTS
SITUATION_COUNTS: list[str] = _native.SITUATION_COUNTS
MAX_HISTORY: int = _native.MAX_HISTORY


def count(
    graph: Graph, requests: Requests, *, related: int, situated: bool = False, raw: bool = False
) -> Counted:
    """Each request's candidates and their counts, on a log scale unless `raw`.

    Args:
        related: how many co-occurring items become candidates, beside four for each item that the
            group has visited and the items of the members and of overlapping groups.
        situated: also SITUATION_COUNTS, after PLAIN_COUNTS, and the candidates that they suggest.
    """

    def allocate(candidates: int, width: int) -> np.ndarray:
        return empty(_FLOAT, (candidates, width)).numpy()

    items, offsets, counts = graph.count(
        **vars(requests),
        related=related,
        situated=situated,
        raw=raw,
        threads=torch.get_num_threads(),
        allocate=allocate,
    )
    return Counted(items, offsets, torch.from_numpy(counts))
