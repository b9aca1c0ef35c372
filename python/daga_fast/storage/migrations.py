"""Brings what an earlier format saved into today's form."""

from typing import Any

import torch

from .folder import Tensors


def current_weights(manifest: dict[str, Any], weights: Tensors) -> Tensors:
    if manifest["daga_fast_format"] == 1 and manifest["model"] == "daga-plus":
        return _split_into_two_models(weights)
    return weights


def _split_into_two_models(weights: Tensors) -> Tensors:
    """Format 1 kept DAGA and the counts in one model, and an unused count's spread was infinite."""
    homes = {"network": "daga.network", "evidence": "counts.network", "blend": "weight"}
    moved = {}
    for name, tensor in weights.items():
        first, dot, rest = name.partition(".")
        moved[homes[first] + dot + rest] = tensor
    spread = moved["counts.network.spread"]
    moved["counts.network.varies"] = spread.isfinite()
    moved["counts.network.spread"] = torch.where(spread.isfinite(), spread, 1)
    return moved
