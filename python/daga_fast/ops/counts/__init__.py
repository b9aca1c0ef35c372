"""Exact counts for each candidate item of a request. They are made on the CPU, on any device.

docs/models.md and docs/timed.md say what each count is.
"""

from .cpu import MAX_HISTORY, PLAIN_COUNTS, SITUATION_COUNTS, Graph, Party, count, lift
from .plain import reference
from .signature import Counted, Network, Requests, Search

__all__ = [
    "MAX_HISTORY",
    "PLAIN_COUNTS",
    "SITUATION_COUNTS",
    "Counted",
    "Graph",
    "Network",
    "Party",
    "Requests",
    "Search",
    "count",
    "lift",
    "reference",
]
