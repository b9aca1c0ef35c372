"""The counts from csrc/evidence."""

import importlib
from typing import Any

import numpy as np
import torch

from ...runtime import empty
from ...runtime.cpu import CpuBackend
from .signature import Counted, Lifted, Network, Requests, Search

_ISA = CpuBackend().isa.removesuffix("_bf16")  # the counts are in float32
_native = importlib.import_module(f"daga_fast._evidence_{_ISA}")
_FLOAT = torch.zeros(0, dtype=torch.float32, device="cpu")

Graph: Any = _native.Graph  # who went where and when; it takes in visits one at a time or in bulk
Party: Any = _native.Party
PLAIN_COUNTS: list[str] = _native.PLAIN_COUNTS
SITUATION_COUNTS: list[str] = _native.SITUATION_COUNTS
MAX_HISTORY: int = _native.MAX_HISTORY


def count(
    graph: Graph, requests: Requests, search: Search, *, situated: bool = False, raw: bool = False
) -> Counted:
    """Each request's candidates and their counts, on a log scale unless `raw`.

    Args:
        situated: also SITUATION_COUNTS, after PLAIN_COUNTS, and the candidates that they suggest.
    """
    items, offsets, counts = graph.count(
        requests,
        search=search,
        situated=situated,
        raw=raw,
        threads=torch.get_num_threads(),
        allocate=_allocate,
    )
    return Counted(items, offsets, torch.from_numpy(counts))


def lift(graph: Graph, requests: Requests, search: Search, network: Network) -> Lifted:
    """The candidates of `count`, each with the network's output for its counts, which are never
    stored."""
    items, offsets, lifts = graph.lift(
        requests,
        search=search,
        network=network,
        threads=torch.get_num_threads(),
        allocate=_allocate,
    )
    return Lifted(items, offsets, lifts[:, 0])


def _allocate(candidates: int, width: int) -> np.ndarray:
    return empty(_FLOAT, (candidates, width)).numpy()
