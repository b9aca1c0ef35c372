"""FactorAttention and its op, forward plus backward, against the same maths on SDPA."""

from dataclasses import dataclass

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from daga_fast import FactorAttention
from daga_fast.ops import attention, mlp

from .device import DEVICE, DTYPES, name_of
from .results import OURS
from .workloads import backward_of, contenders

FACTORS, ROWS = 8, 1024  # rows in a batch, unless one sequence is longer
LONGEST_AT_2X = 256


@dataclass(frozen=True)
class Sequences:
    embed_dim: int
    heads: int
    length: int
    causal: bool
    dtype: torch.dtype

    def __str__(self):
        mask = ", causal" if self.causal else ""
        return f"{self.embed_dim} wide, {self.heads} heads, length {self.length}{mask}"

    @property
    def batch(self):
        return max(ROWS // self.length, 1)

    @property
    def width(self):
        return self.embed_dim // FACTORS

    def floats(self, *shape):
        return torch.randn(self.batch, *shape, device=DEVICE, dtype=self.dtype).requires_grad_()

    def race(self, race, work, contender, run, **fields):
        fields.setdefault("target", 2.0 if self.length <= LONGEST_AT_2X else 1.0)
        race(work, str(self), contender, run, seconds=0.1, precision=name_of(self.dtype), **fields)


def sequences(usual):
    """The `usual` (embed_dim, heads, length, causal), and with --sweep the whole grid."""
    grid = [
        (embed_dim, heads, length, causal)
        for embed_dim, heads in [(64, 4), (160, 3), (192, 4), (512, 4)]
        for length in (4, 16, 50, 128, 256, 1024, 4096)
        for causal in (False, True)
    ]
    params = [
        pytest.param(
            shape := Sequences(*sizes, dtype),
            marks=[] if sizes in usual else [pytest.mark.sweep],
            id=f"{shape}, {name_of(dtype)}",
        )
        for sizes in grid
        for dtype in DTYPES
    ]
    return pytest.mark.parametrize("shape", params)


def on_sdpa(q, k, v, causal):
    """For [batch, length, factors, heads, width]."""
    heads = (t.flatten(2, 3).transpose(1, 2) for t in (q, k, v))
    out = F.scaled_dot_product_attention(*heads, is_causal=causal)
    return out.transpose(1, 2).unflatten(2, q.shape[2:4]).mean(3)


@contenders("SDPA", "SDPA, heads first")
@sequences([(160, 3, 16, False), (160, 3, 256, True), (192, 4, 50, False), (192, 4, 256, False)])
def test_attention(race, shape, contender):
    """The second rival is given its inputs in the layout that it likes best."""

    def ours(q, k, v):
        return attention.batch_attention(q, k, v, causal=shape.causal)[0]

    def heads_first(q, k, v):
        out = F.scaled_dot_product_attention(q, k, v, is_causal=shape.causal)
        return out.unflatten(1, (FACTORS, shape.heads)).mean(2)

    run = ours if contender == OURS else lambda *qkv: on_sdpa(*qkv, shape.causal)
    sizes = shape.length, FACTORS, shape.heads, shape.width
    if contender.endswith("heads first"):
        run, sizes = heads_first, (FACTORS * shape.heads, shape.length, shape.width)
    pairs = shape.length * (shape.length + 1) // 2 if shape.causal else shape.length**2
    work = 6 * shape.batch * pairs * shape.heads * shape.embed_dim  # if the weights were saved
    leaves = [shape.floats(*sizes) for _ in range(3)]
    shape.race(race, "attention", contender, backward_of(run, *leaves), multiply_adds=work)


def call_of(layer, shape):
    """As torch's Transformer layers call it."""
    mask = nn.Transformer.generate_square_subsequent_mask(shape.length, DEVICE, shape.dtype)
    options = {"attn_mask": mask, "is_causal": True} if shape.causal else {}
    return lambda x, *_: layer(x, x, x, need_weights=False, **options)[0]


def enter(race, work, shape, contender, layer, run, **fields):
    leaves = shape.floats(shape.length, shape.embed_dim), *layer.parameters()
    shape.race(race, work, contender, backward_of(run, *leaves), **fields)


@contenders("SDPA")
@sequences([(64, 4, 128, True), (160, 3, 50, False), (192, 4, 256, True)])
def test_layer(race, shape, contender):
    layer = FactorAttention(shape.embed_dim, shape.heads, batch_first=True, device=DEVICE)

    def rival(x, *weights):
        qkv = mlp.reference(x.view(-1, FACTORS, shape.width), *weights)
        qkv = qkv.reshape(*x.shape[:2], 3, FACTORS, shape.heads, shape.width)
        return on_sdpa(*qkv.unbind(2), shape.causal)

    run = call_of(layer, shape) if contender == OURS else rival
    enter(race, "FactorAttention", shape, contender, layer, run)


@contenders("nn.MultiheadAttention")
@sequences([(192, 4, 16, False), (192, 4, 256, False)])
def test_beside_multihead_attention(race, shape, contender):
    """It computes something else, with less work, so there is no target."""
    if shape.embed_dim % shape.heads:
        pytest.skip("nn.MultiheadAttention needs heads that divide the width")
    kind = FactorAttention if contender == OURS else nn.MultiheadAttention
    layer = kind(shape.embed_dim, shape.heads, batch_first=True, device=DEVICE, dtype=shape.dtype)
    work = "FactorAttention beside other maths"
    enter(race, work, shape, contender, layer, call_of(layer, shape), target=None)
