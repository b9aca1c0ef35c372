"""Layers on the fused ops."""

from .attention import FactorAttention
from .factor_mlp import FactorMLP

__all__ = ["FactorAttention", "FactorMLP"]
