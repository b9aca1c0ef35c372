"""The DAGA network."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from ... import ops
from ...nn import FactorAttention, FactorMLP
from ...settings import changed
from .settings import DagaSettings


def _linear(width: int, out: int) -> nn.Linear:
    layer = nn.Linear(width, out)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class Predictor(nn.Module):
    """A predictor's first layer; the item table is its second."""

    def __init__(self, settings: DagaSettings) -> None:
        super().__init__()
        self.layer = _linear(settings.width, settings.width)
        self.norm = nn.LayerNorm(settings.width) if settings.residual else None
        self.dropout = settings.dropout

    def forward(self, x: Tensor) -> Tensor:
        norm = () if self.norm is None else (self.norm.weight, self.norm.bias)
        layer, rate = self.layer, self.dropout * self.training
        return ops.dense_block(
            x, layer.weight, layer.bias, None, *norm, residual=bool(norm), dropout=rate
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

    def _residual(self, x: Tensor, change: Tensor) -> Tensor:
        return x + change if self.settings.residual else change

    def bags(
        self,
        items: Tensor,
        offsets: Tensor,
        rows: Tensor,
        table: Tensor | None = None,
        **hiding: Any,
    ) -> Tensor:
        rate = self.settings.input_dropout if self.training else 0.0
        table = self.history if table is None else table
        return ops.history_bag(table, items, offsets, rows, dropout=rate, **hiding)

    def attend(self, bags: Tensor, offsets: Tensor | None, solo_rows: int = 0) -> Tensor:
        """Z^m of Eq. 12-16. The first `solo_rows` rows, or without offsets all, are groups
        of one and need no Q and K."""
        s, parameters = self.settings, (self.encoder1.weight, self.encoder1.bias, self.history_bias)
        rate = s.dropout * self.training
        x = ops.dense_block(bags, *parameters, residual=s.residual, dropout=rate, drop_input=True)
        layer: Any
        for layer in self.attention:
            change = (
                layer.alone(x) if offsets is None else layer.packed(x, offsets, solo_rows=solo_rows)
            )
            x = self._residual(x, change)
        return x

    def encode(self, bags: Tensor, offsets: Tensor | None, solo_rows: int = 0) -> Tensor:
        """Z of Eq. 17: [rows, factors, width]."""
        x = self.attend(bags, offsets, solo_rows).unflatten(1, (self.settings.factors, -1))
        return self._residual(x, self.encoder2(x))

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
