"""From bytes and frames to tables, and the one rule for what a value means."""

from .sources import is_table, read_table
from .table import Table, TableSource
from .texts import Texts
from .values import key

__all__ = ["Table", "TableSource", "Texts", "is_table", "key", "read_table"]
