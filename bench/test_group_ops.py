"""The ops on packed groups, forward plus backward."""

from functools import partial

import pytest
import torch
from torch.nn import functional as F

from daga_fast import FactorAttention, ops
from daga_fast.ops import dense, mlp

from . import plain
from .conftest import DEVICE
from .dropout import Dropout
from .workloads import backward_of, shapes

FACTORS, HEADS = 8, 4
RIVAL_ELEMENTS = 4e8  # a rival that would hold more than this at once is left out
ON_GPU = DEVICE.type == "cuda"


def contenders(*names):
    return pytest.mark.parametrize("contender", ["ours", *names])


def fits(elements):
    if elements > RIVAL_ELEMENTS:
        pytest.skip("too large for this rival")


def variant(contender, function):
    return torch.compile(function, dynamic=False) if "compiled" in contender else function


def nested(q, k, v, layout):
    jagged = partial(
        torch.nested.nested_tensor_from_jagged,
        offsets=layout.offsets,
        min_seqlen=1,
        max_seqlen=layout.longest,
    )
    out = F.scaled_dot_product_attention(
        *(jagged(t.flatten(1, 2)).transpose(1, 2) for t in (q, k, v))
    )
    return out.transpose(1, 2).values().view(q.shape).mean(2)


def flex(layout):
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    def together(b, h, i, j):
        return layout.group[i] == layout.group[j]

    mask = create_block_mask(together, None, None, layout.rows, layout.rows)

    def run(q, k, v):
        width = q.shape[-1]
        heads = (F.pad(t.flatten(1, 2), (0, -width % 16)).transpose(0, 1)[None] for t in (q, k, v))
        out = flex_attention(*heads, block_mask=mask, scale=width**-0.5)
        return out[0, ..., :width].transpose(0, 1).reshape(q.shape).mean(2)

    return run


@contenders(
    "padded SDPA",
    "SDPA by size",
    "nested SDPA",
    "pairs, eager",
    "pairs, compiled",
    *["Flex, compiled"] * ON_GPU,
)
@shapes("groups", "sizes", "width")
def test_attention(race, shape, contender):
    layout = plain.Layout(shape.offsets())
    row, leading = (FACTORS, HEADS, shape.width // FACTORS), (layout.rows,)
    if contender == "ours":
        run = partial(ops.factor_attention, offsets=layout.offsets)
    elif contender == "padded SDPA":
        fits(layout.real.numel() * shape.width * HEADS)
        run, leading = partial(plain.attention_padded, real=layout.real), layout.real.shape
    elif contender == "SDPA by size":
        run = partial(plain.attention_by_size, layout=layout)
    elif contender == "nested SDPA":  # variable-length flash attention on a GPU
        fits(0 if ON_GPU else layout.real.numel() * layout.longest * FACTORS * HEADS * 10)
        run = partial(nested, layout=layout)
    elif contender.startswith("Flex"):
        fits(layout.rows**2)
        run = flex(layout)
    else:
        fits(len(layout.query) * shape.width * HEADS)
        run = partial(plain.attention_by_pairs, layout=layout)
    leaves = [shape.floats(*leading, *row) for _ in range(3)]
    race("factor_attention", str(shape), contender, backward_of(variant(contender, run), *leaves))


@contenders("SDPA, eager", "SDPA, compiled")
@shapes()
def test_layer_on_padded_input(race, shape, contender):
    real = plain.Layout(shape.offsets()).real
    layer = FactorAttention(shape.width, HEADS, batch_first=True, device=DEVICE)

    def ours(x, *_):
        return layer(x, x, x, ~real, need_weights=False)[0]

    def rival(x, *weights):
        qkv = mlp.reference(x.view(-1, FACTORS, layer.head_dim).repeat(1, 3, 1), *weights)
        return plain.attention_padded(*qkv.view(*real.shape, 3, FACTORS, HEADS, -1).unbind(2), real)

    run = variant(contender, ours if contender == "ours" else rival)
    leaves = shape.floats(*real.shape, shape.width), *layer.parameters()
    race("FactorAttention, padded", str(shape), contender, backward_of(run, *leaves))


@contenders("PyG", "segment_reduce", "eager", "compiled")
@shapes("groups", "sizes", "width")
def test_pool(race, shape, contender):
    layout = plain.Layout(shape.offsets())

    def pyg(x, query):
        from torch_geometric.utils import scatter, softmax

        weights = softmax((x * query).sum(-1), layout.group, num_nodes=layout.groups)
        return scatter(x * weights[..., None], layout.group, dim_size=layout.groups)

    def segments(x, query):
        reduce = partial(torch.segment_reduce, offsets=layout.offsets, unsafe=True)
        scores = (x * query).sum(-1)
        exps = (scores - reduce(scores.detach(), "max")[layout.group]).exp()
        return reduce(x * exps[..., None], "sum") / reduce(exps, "sum")[..., None]

    runs = {
        "ours": lambda x, query: ops.group_pool(x, layout.offsets, query),
        "PyG": pyg,
        "segment_reduce": segments,
    }
    run = variant(contender, runs.get(contender, partial(plain.pool, layout=layout)))
    row = FACTORS, shape.width // FACTORS
    race(
        "group_pool",
        str(shape),
        contender,
        backward_of(run, shape.floats(layout.rows, *row), shape.floats(*row)),
    )


@contenders("eager", "compiled")
@shapes("groups", "sizes", "width")
def test_discriminator(race, shape, contender):
    layout, width = plain.Layout(shape.offsets()), shape.width // FACTORS
    users = torch.randint(8643, (layout.rows,), device=DEVICE)
    run = variant(contender, partial(plain.discriminator, layout=layout))
    if contender == "ours":
        run = partial(ops.discriminator_loss, offsets=layout.offsets, users=users)
    leaves = [shape.floats(count, FACTORS, width) for count in (layout.rows, layout.groups)]
    weight = shape.floats(FACTORS, width, width, scale=1 / width, dtype=torch.float32)
    race("discriminator_loss", str(shape), contender, backward_of(run, *leaves, weight))


@contenders("eager", "compiled")
@shapes()
def test_dense(race, shape, contender):
    """A predictor's first layer, for two rows of each group."""
    single, vectors = partial(shape.floats, dtype=torch.float32), [(shape.width,)] * 3
    leaves = single(shape.width, shape.width, scale=0.07), *(single(*size) for size in vectors)
    function, drop = ops.dense_block if contender == "ours" else dense.reference, Dropout(0.2)

    def run(x, weight, bias, *norm):
        if contender == "ours":
            return function(x, weight, bias, None, *norm, residual=True, dropout=0.2)
        return drop(function(x, weight, bias, None, *norm, residual=True))

    x = shape.floats(2 * shape.groups, shape.width)
    race("dense_block", str(shape), contender, backward_of(variant(contender, run), x, *leaves))


@contenders("eager", "compiled")
@shapes("groups", "width")
def test_mlp(race, shape, contender):
    """Q, K and V of one attention layer."""
    layer = FactorAttention(shape.width, HEADS, device=DEVICE)
    x = shape.floats(int(shape.offsets()[-1]), 3 * FACTORS, layer.head_dim)
    run = variant(contender, ops.factor_mlp if contender == "ours" else mlp.reference)
    race("factor_mlp", str(shape), contender, backward_of(run, x, *layer.parameters()))
