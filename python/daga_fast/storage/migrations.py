"""Brings what an earlier format saved into today's form."""

from typing import Any

import torch

from .folder import Tensors

# The fields of `Protocol` in format 1, each with the name under which it was saved.
_PROTOCOL_1 = {
    "holdout": "holdout",
    "published": "published",
    "carved_validation": "carved",
    "users_as_groups": "solo",
    "joined_histories": "joined",
    "copies": "copies",
}
# What format 1's counts did, where a setting now says so.
_COUNTS_1 = {
    "related_per_item": 4,
    "neighbours": 128,
    "regression_step": 1.0,
    "regression_by_rarity": False,
    "item_traits": False,
}


def current_fields(saved_format: int, fields: dict[str, Any]) -> dict[str, Any]:
    """Of a `Dataset`. A field that was not saved gets its default."""
    if saved_format > 1:
        return fields
    protocol = {name: fields.pop(saved) for name, saved in _PROTOCOL_1.items()}
    protocol["default_strategy"] = "group"  # there was no other
    return {**fields, "protocol": protocol, "reduced_groups": []}


def current_settings(manifest: dict[str, Any]) -> dict[str, Any]:
    if manifest["daga_fast_format"] == 1 and manifest["model"] == "daga-plus":
        return manifest["settings"] | _COUNTS_1
    return manifest["settings"]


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
    moved["counts.network.whitening"] = torch.eye(len(spread))
    return moved
