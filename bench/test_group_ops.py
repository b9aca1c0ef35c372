"""The ops on packed groups, forward plus backward."""

from functools import partial

import pytest
import torch
from torch.nn import functional as F

from daga_fast import FactorAttention, ops
from daga_fast.data import Index
from daga_fast.ops import dense, mlp
from daga_fast.ops.ragged import list_entries

from . import plain
from .data import weeplaces
from .device import DEVICE, ON_GPU
from .dropout import Dropout
from .workloads import backward_of, contenders, shapes, variant

FACTORS, HEADS = 8, 4
RIVAL_ELEMENTS = 4e8  # a rival that would hold more than this at once is left out
PASSES = 3  # a product's backward pass is two more of its size


def fits(elements):
    if elements > RIVAL_ELEMENTS:
        pytest.skip("too large for this rival")


def attention_multiply_adds(shape, layout):
    return 2 * len(layout.query) * HEADS * shape.width


def qkv_multiply_adds(shape, rows):
    return 3 * rows * (1 + HEADS) * shape.width**2 // FACTORS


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
    "pairs, eager",
    "pairs, compiled",
    *["Flex, compiled"] * ON_GPU,
    swept=["nested SDPA"],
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
    run, work = (
        backward_of(variant(contender, run), *leaves),
        attention_multiply_adds(shape, layout),
    )
    shape.race(race, "`factor_attention`", contender, run, PASSES * work)


@contenders(
    "padded SDPA, eager",
    "unpadded, SDPA by size",
    "unpadded, pairs, compiled",
    swept=["padded SDPA, compiled"],
)
@shapes()
@pytest.mark.parametrize("call", ["with a padding mask", "with offsets"])
def test_layer_on_padded_input(race, shape, contender, call):
    """Given a mask, the layer also computes outputs for the padding, as nn.MultiheadAttention does.
    Whoever unpads, as the call with offsets does, leaves zeros there."""
    if call == "with offsets" and contender.startswith("padded"):
        pytest.skip("it has lost to the rivals that unpad")
    offsets = shape.offsets()
    real, order = (layout := plain.Layout(offsets)).real, layout.by_size
    places = real.flatten().nonzero()[order, 0]  # of the real rows, with the groups sorted by size
    by_size = plain.Layout(F.pad(layout.sizes.sort().values.cumsum(0), (1, 0)))
    layer = FactorAttention(shape.width, HEADS, batch_first=True, device=DEVICE)

    def qkv(rows, weights):
        three = mlp.reference(rows.view(len(rows), FACTORS, -1), *weights)
        return three.view(len(rows), 3, FACTORS, HEADS, -1).unbind(1)

    def masked(x, *_):
        return layer(x, x, x, ~real, need_weights=False)[0]

    def padded(x, *weights):
        q, k, v = (t.unflatten(0, real.shape) for t in qkv(x.flatten(0, 1), weights))
        return plain.attention_padded(q, k, v, real).flatten(2)

    def unpadded(x, *weights):
        rows = x.flatten(0, 1).index_select(0, places)
        if contender == "ours":
            out = layer(rows, offsets=by_size.offsets, need_weights=False)[0]
        else:
            attend = plain.attention_by_pairs if "pairs" in contender else plain.attention_by_size
            out = attend(*qkv(rows, weights), by_size).flatten(1)
        return x.new_zeros(real.numel(), shape.width).index_copy_(0, places, out).view_as(x)

    if contender == "ours":
        run = unpadded if call == "with offsets" else masked
    else:
        run = padded if contender.startswith("padded") else unpadded
    leaves = shape.floats(*real.shape, shape.width), *layer.parameters()
    if shape.dtype == torch.float32:
        with torch.no_grad():
            torch.testing.assert_close(run(*leaves)[real], masked(*leaves)[real])
    work = qkv_multiply_adds(shape, layout.rows) + attention_multiply_adds(shape, layout)
    run = backward_of(variant(contender, run), *leaves)
    shape.race(race, f"`FactorAttention` {call}", contender, run, PASSES * work)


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
    run = backward_of(run, shape.floats(layout.rows, *row), shape.floats(*row))
    shape.race(race, "`group_pool`", contender, run, PASSES * 2 * layout.rows * shape.width)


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
    work = (layout.groups * (width + 5) + layout.rows) * shape.width
    run = backward_of(run, *leaves, weight)
    shape.race(race, "`discriminator_loss`", contender, run, PASSES * work)


@contenders("eager", swept=["compiled"])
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
    both_passes = backward_of(variant(contender, run), x, *leaves)
    shape.race(race, "`dense_block`", contender, both_passes, PASSES * len(x) * shape.width**2)


@contenders("eager", "compiled")
@shapes("groups", "width")
def test_mlp(race, shape, contender):
    """Q, K and V of one attention layer."""
    layer = FactorAttention(shape.width, HEADS, device=DEVICE)
    x = shape.floats(int(shape.offsets()[-1]), 3 * FACTORS, layer.head_dim)
    run = variant(contender, ops.factor_mlp if contender == "ours" else mlp.reference)
    run = backward_of(run, x, *layer.parameters())
    shape.race(race, "`factor_mlp`", contender, run, PASSES * qkv_multiply_adds(shape, len(x)))


@contenders("embedding_bag", "CSR product")
@shapes("width")
def test_history(race, shape, contender):
    """The histories of a step's users and members."""
    data = weeplaces()[1]
    items, offsets = Index(data.up_to(0)).histories.on(DEVICE)
    count = shape.groups + int(shape.offsets()[-1])
    rows = torch.randint(len(offsets) - 1, (count,), device=DEVICE)
    row, entry, sizes = list_entries(items, offsets, rows, len(data.items))
    ids, starts, scales = items[entry], sizes.cumsum(0) - sizes, sizes.clamp(min=1).rsqrt()
    table = shape.floats(len(data.items), shape.width)
    if contender == "ours":
        run = backward_of(lambda table: ops.history_bag(table, items, offsets, rows), table)
    elif contender == "embedding_bag":
        bags = partial(F.embedding_bag, ids, offsets=starts, mode="sum")
        run = backward_of(lambda table: bags(table) * scales[:, None].to(table.dtype), table)
    else:  # both passes by hand, with the transpose built beforehand
        places, values = torch.stack([row, ids]), scales[row].to(table.dtype)
        matrix = torch.sparse_coo_tensor(places, values, (count, len(table)), check_invariants=True)
        forward, backward = matrix.to_sparse_csr(), matrix.T.to_sparse_csr()
        grad, table = shape.floats(count, shape.width).detach(), table.detach()
        run = lambda: (forward @ table, backward @ grad)  # noqa: E731
    shape.race(race, "`history_bag`", contender, run, 2 * len(ids) * shape.width)
