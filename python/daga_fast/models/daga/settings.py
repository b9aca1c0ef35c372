"""DAGA's settings. docs/models.md describes each."""

from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec

from ...errors import InputError
from ...settings import Amount, Count, Share, Size

Epsilon = Annotated[float, msgspec.Meta(ge=1e-12, le=1)]


@dataclass(frozen=True)
class DagaSettings:
    """The `daga` preset, but for its lighter dropout."""

    width: Size = 192
    factors: Size = 8
    heads: Size = 4
    layers: Literal[1, 2, 3] = 2
    aggregator: Literal["attention", "mean", "max"] = "attention"
    residual: bool = True
    shared_items: bool = True
    input_dropout: Share = 0.4
    dropout: Share = 0.2
    negatives: Count = 5
    mi_weight: Amount = 1.0
    initial_layers: Literal["glorot", "orthogonal"] = "glorot"
    initial_tables: Literal["glorot", "wide"] = "glorot"
    initial_bias: Literal["zero", "popularity"] = "zero"
    batch_size: Size = 256
    learning_rate: Amount = 2e-3
    primary_epsilon: Epsilon = 1e-8
    anneal: bool = True
    pretrain_epochs: Count = 20
    finetune_epochs: Count = 0
    epochs: Count = 8
    patience: Count = 3
    max_steps: Count = 0
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    sampled_items: Count | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        if self.width % self.factors:
            raise InputError(f"width {self.width} is not divisible by factors {self.factors}")


PAPER = DagaSettings(
    residual=False,
    shared_items=False,
    dropout=0.0,
    initial_layers="orthogonal",
    initial_tables="wide",
    initial_bias="popularity",
    learning_rate=5e-3,
    primary_epsilon=1e-3,
    anneal=False,
    pretrain_epochs=100,
    finetune_epochs=100,
    epochs=100,
    patience=5,
    sampled_items=0,
)
