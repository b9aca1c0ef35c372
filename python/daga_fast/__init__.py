"""Group recommendation on fused kernels. Start with `Recommender`."""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import DivergedError, InputError, UnknownIdWarning

__version__ = "0.2.0"

if TYPE_CHECKING:
    from . import ops
    from .comparison import compare
    from .data.prepare import prepare
    from .models.daga.network import DAGA
    from .models.ratings.network import CAMCGRS
    from .nn import FactorAttention
    from .recommender import Recommender

__all__ = [
    "CAMCGRS",
    "DAGA",
    "DivergedError",
    "FactorAttention",
    "InputError",
    "Recommender",
    "UnknownIdWarning",
    "compare",
    "ops",
    "prepare",
]

# Imported on first use, so that `daga-fast --help` does not wait for torch.
_HOMES = {
    "CAMCGRS": "models.ratings.network",
    "DAGA": "models.daga.network",
    "FactorAttention": "nn",
    "Recommender": "recommender",
    "compare": "comparison",
    "prepare": "data.prepare",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
    if name in ("data", "models", "nn", "ops"):
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
