"""Exact counts for each candidate item of a request. They are made on the CPU, on any device.

docs/models.md and docs/timed.md say what each count is.
"""

from .cpu import MAX_HISTORY, PLAIN_COUNTS, SITUATION_COUNTS, Graph, Party, count
from .plain import reference
from .signature import Counted, Requests

__all__ = [
    "MAX_HISTORY",
    "PLAIN_COUNTS",
    "SITUATION_COUNTS",
    "Counted",
    "Graph",
    "Party",
    "Requests",
    "count",
    "reference",
]
