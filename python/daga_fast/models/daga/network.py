"""The DAGA network."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from ... import ops
from ...nn import FactorAttention, FactorMLP
from ...ops.attention import packed_attention
from ...ops.mlp import Unused, Weights
from ...ops.mlp.residual import sum_and_mlp, sum_plus_mlp
from ...settings import changed
from .initial import initialise
from .settings import DagaSettings


def _linear(width: int, out: int) -> nn.Linear:
    layer = nn.Linear(width, out)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def _weights(mlp: Any) -> Weights:
    return Weights(mlp.w1, mlp.b1, mlp.w2, mlp.b2)


class Predictor(nn.Module):
    """A predictor's first layer; the item table is its second."""

    def __init__(self, settings: DagaSettings) -> None:
        super().__init__()
        self.layer = _linear(settings.width, settings.width)
        self.norm = nn.LayerNorm(settings.width) if settings.residual else None
        self.dropout = settings.dropout

    def forward(self, x: Tensor, seed: Tensor | None = None) -> Tensor:
        norm = () if self.norm is None else (self.norm.weight, self.norm.bias)
        layer, rate = self.layer, self.dropout * self.training
        return ops.dense_block(
            x, layer.weight, layer.bias, None, *norm, residual=bool(norm), dropout=rate, seed=seed
        )


class DAGA(nn.Module):
    """Scores items for groups from their members' histories alone, so any group can be served.

    Keyword arguments are fields of `DagaSettings`. Histories are packed lists of item numbers, as
    `ops.history_bag` takes them.
    """

    def __init__(
        self, num_items: int, settings: DagaSettings | None = None, **options: Any
    ) -> None:
        super().__init__()
        self.settings = s = changed(
            settings or DagaSettings(), options, unknown="DAGA has no setting"
        )
        width = s.width // s.factors
        self.history = nn.Parameter(nn.init.xavier_uniform_(torch.empty(num_items, s.width)))
        self.history_bias = nn.Parameter(torch.zeros(s.width))
        self.encoder1 = _linear(s.width, s.width)
        self.attention = nn.ModuleList(
            FactorAttention(s.width, s.heads, num_factors=s.factors) for _ in range(s.layers)
        )
        self.encoder2 = FactorMLP(s.factors, width, width)
        attends = s.aggregator == "attention"
        self.query = nn.Parameter(torch.randn(s.factors, width) / width) if attends else None
        self.discriminator = nn.Parameter(torch.randn(s.factors, width, width) / width)
        self.user_predictor = Predictor(s)
        self.group_predictor = copy.deepcopy(self.user_predictor)
        # The users' table comes first and the groups' last; they may be the same.
        self.item_tables = nn.ModuleList(
            _linear(s.width, num_items) for _ in range(2 - s.shared_items)
        )
        initialise(self)

    def bags(
        self,
        items: Tensor,
        offsets: Tensor,
        rows: Tensor,
        **options: Any,
    ) -> Tensor:
        rate = self.settings.input_dropout if self.training else 0.0
        return ops.history_bag(self.history, items, offsets, rows, dropout=rate, **options)

    def _encoder1(self, bags: Tensor, seed: Tensor | None) -> Tensor:
        """Eq. 12. `seed` is for its dropout."""
        s, parameters = self.settings, (self.encoder1.weight, self.encoder1.bias, self.history_bias)
        rate = s.dropout * self.training
        return ops.dense_block(
            bags, *parameters, residual=s.residual, dropout=rate, drop_input=True, seed=seed
        )

    def attend_alone(self, bags: Tensor, seed: Tensor | None = None) -> Tensor:
        """Z^m of Eq. 12-16, for rows that are each a group of one."""
        x = self._encoder1(bags, seed)
        layer: Any
        for layer in self.attention:
            x = x + layer.alone(x) if self.settings.residual else layer.alone(x)
        return x

    def encode(
        self, bags: Tensor, offsets: Tensor, solo_rows: int = 0, seed: Tensor | None = None
    ) -> Tensor:
        """Z of Eq. 12-17: [rows, factors, width]. The first `solo_rows` rows are groups of one, and
        need no Q and K."""
        s, x = self.settings, self._encoder1(bags, seed)
        layer: Any
        if not s.residual:
            for layer in self.attention:
                x = layer.packed(x, offsets, solo_rows=solo_rows)
            return self.encoder2(x.unflatten(1, (s.factors, -1)))
        # Each layer's change is added to x by the MLP that follows it.
        x, change = x.unflatten(1, (s.factors, -1)), None
        for layer in self.attention:
            x, qkv = sum_and_mlp(x, change, _weights(layer.qkv), Unused(solo_rows, 2 * s.factors))
            qkv = qkv.view(x.shape[0], 3, s.factors, s.heads, x.shape[2])
            change = packed_attention(qkv, offsets, key_bias=None, dropout=0.0)
        return sum_plus_mlp(x, change, _weights(self.encoder2))

    def pool(self, members: Tensor, offsets: Tensor, **options: Any) -> Any:
        return ops.group_pool(
            members, offsets, self.query, mode=self.settings.aggregator, **options
        )

    def group_vectors(self, bags: Tensor, offsets: Tensor) -> Tensor:
        """What the groups' item table multiplies."""
        return self.group_predictor(self.pool(self.encode(bags, offsets), offsets).flatten(1))

    def forward(
        self, items: Tensor, item_offsets: Tensor, members: Tensor, offsets: Tensor
    ) -> Tensor:
        """Logits [groups, items]. `members` are the histories' numbers, packed by `offsets`."""
        return self.item_tables[-1](
            self.group_vectors(self.bags(items, item_offsets, members), offsets)
        )

    def copy_user_predictor(self) -> None:
        self.group_predictor.load_state_dict(self.user_predictor.state_dict())
        if not self.settings.shared_items:
            self.item_tables[1].load_state_dict(self.item_tables[0].state_dict())
