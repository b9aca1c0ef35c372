"""DAGA's first weights, where the settings ask for others than Glorot's.

Without residuals, a history passes through nine tanh layers in a row. docs/paper.md says what each
of these choices is worth there.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from ...data import Lists

if TYPE_CHECKING:
    from .network import DAGA

HISTORY_SPREAD = 0.1  # the standard deviation of a wide history table's entries
ITEM_ROW_LENGTH = 2.8  # of a wide item table: entries of 0.2 at the paper's width
UNSEEN_SHARE = 0.05  # of the mean popularity, added to every item's


@torch.no_grad()
def initialise(network: "DAGA") -> None:
    """Redraws the weights of a network that has just been built."""
    if network.settings.initial_layers == "orthogonal":
        _rotate(network)
    if network.settings.initial_tables == "wide":
        _widen(network)


def _rotations(like: Tensor) -> Tensor:
    """A random orthogonal matrix for each square matrix of `like`."""
    return torch.linalg.qr(torch.randn_like(like)).Q


def _rotate(network: "DAGA") -> None:
    """The layers between the tables come in pairs: a random rotation, and later its inverse. So
    they start as the identity, as far as tanh lets them, and encoder 2 disturbs nothing when it
    joins after pre-training."""
    network.encoder1.weight.copy_(_rotations(network.encoder1.weight))
    network.user_predictor.layer.weight.copy_(network.encoder1.weight.T)
    values = slice(2 * network.settings.factors, None)  # after the MLPs of Q and K
    layer: Any
    for layer in network.attention:
        first, second = layer.qkv.w1[values], layer.qkv.w2[values]
        first.copy_(_rotations(first))
        # The heads start with the same values, which their mean then leaves whole.
        second.copy_(first.mT.repeat(1, 1, network.settings.heads))
    network.encoder2.w1.copy_(_rotations(network.encoder2.w1))
    network.encoder2.w2.copy_(network.encoder2.w1.mT)
    if network.query is not None:
        network.query.zero_()


def _widen(network: "DAGA") -> None:
    """Glorot's tables shrink as the catalogue grows, and the layers between them then have to
    saturate before any logit stands out. With one draw for both tables, a history also speaks for
    its own items from the first step."""
    draw, spread = torch.randn_like(network.history), ITEM_ROW_LENGTH / network.settings.width**0.5
    network.history.copy_(draw * HISTORY_SPREAD)
    table: Any = network.item_tables[0]
    table.weight.copy_(draw * spread)


@torch.no_grad()
def start_from_popularity(network: "DAGA", histories: Lists) -> None:
    """Where the settings ask for it, makes the users' item bias the best guess that knows no user.
    Otherwise the first steps spend hidden units on a constant. A trained bias stays."""
    table: Any = network.item_tables[0]
    if (
        network.settings.initial_bias != "popularity"
        or not len(histories.items)
        or table.bias.any()
    ):
        return
    shares = np.bincount(histories.items, 1 / histories.sizes[histories.owners()], len(table.bias))
    logits = np.log(shares + UNSEEN_SHARE * shares.mean())
    table.bias.copy_(torch.from_numpy(logits - logits.mean()))
