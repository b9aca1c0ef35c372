"""Fused, differentiable ops on packed groups. docs/ops.md gives their shared contract."""

from ..runtime import SlowPathWarning, check_errors, kernel_report
from . import selfcheck
from .attention import factor_attention
from .catalog_loss import catalog_cross_entropy
from .dense import dense_block
from .discriminator import discriminator_loss
from .history import history_bag
from .mlp import factor_mlp
from .pool import group_pool
from .ragged import list_entries
from .random import draw_seeds
from .topk import catalog_topk

__all__ = [
    "SlowPathWarning",
    "catalog_cross_entropy",
    "catalog_topk",
    "check_errors",
    "dense_block",
    "discriminator_loss",
    "draw_seeds",
    "factor_attention",
    "factor_mlp",
    "group_pool",
    "history_bag",
    "kernel_report",
    "list_entries",
    "selfcheck",
]
