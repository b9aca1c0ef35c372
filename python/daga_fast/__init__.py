"""Group recommendation on fused kernels. Start with `Recommender`."""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import DivergedError, InputError, UnknownIdWarning

__version__ = "0.2.0"

if TYPE_CHECKING:
    from . import ops
    from .comparison import compare
    from .data import Dataset, Groups, Index
    from .data.prepare import prepare
    from .data.rows import Rows
    from .models.daga.network import DAGA
    from .models.interfaces import Ranker, Rater
    from .models.phases import Descent, Fit, Job
    from .models.ratings.network import CAMCGRS
    from .nn import FactorAttention
    from .recommender import Recommender

__all__ = [
    "CAMCGRS",
    "DAGA",
    "Dataset",
    "Descent",
    "DivergedError",
    "FactorAttention",
    "Fit",
    "Groups",
    "Index",
    "InputError",
    "Job",
    "Ranker",
    "Rater",
    "Recommender",
    "Rows",
    "UnknownIdWarning",
    "compare",
    "ops",
    "prepare",
]

# Imported on first use, so that `daga-fast --help` does not wait for torch.
_HOMES = {
    "CAMCGRS": "models.ratings.network",
    "DAGA": "models.daga.network",
    "Dataset": "data",
    "Descent": "models.phases",
    "FactorAttention": "nn",
    "Fit": "models.phases",
    "Groups": "data",
    "Index": "data",
    "Job": "models.phases",
    "Ranker": "models.interfaces",
    "Rater": "models.interfaces",
    "Recommender": "recommender",
    "Rows": "data.rows",
    "compare": "comparison",
    "prepare": "data.prepare",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
    if name in ("data", "models", "nn", "ops"):
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
