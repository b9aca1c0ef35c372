"""Reading, joining and splitting data, and the sparse views of it that the models use."""

from .dataset import Dataset
from .groups import Groups
from .index import Index
from .lists import Lists
from .load import Source, load
from .options import DataOptions

__all__ = ["DataOptions", "Dataset", "Groups", "Index", "Lists", "Source", "load"]
