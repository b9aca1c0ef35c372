import copy
import warnings

import pytest
import torch
from torch import nn

from daga_fast.nn import FactorAttention
from daga_fast.ops import SlowPathWarning

pytestmark = pytest.mark.filterwarnings("ignore::daga_fast.ops.SlowPathWarning")
PADDING = torch.tensor([[0, 0, 0, 0, 0], [0, 0, 1, 1, 1], [0, 1, 1, 1, 1]]).bool()


@pytest.fixture
def layer():
    return FactorAttention(16, 2, num_factors=4, batch_first=True)


@pytest.fixture
def x():
    return torch.randn(3, 5, 16)


def test_computes_equations_13_to_16(layer):
    for parameter in layer.parameters():
        nn.init.normal_(parameter)
    x, net, want = torch.randn(3, 16), layer.qkv, []
    for f, z in enumerate(x.split(4, 1)):
        q, k, v = (
            ((z @ net.w1[i] + net.b1[i]).tanh() @ net.w2[i] + net.b2[i]).tanh().split(4, 1)
            for i in (f, 4 + f, 8 + f)
        )
        want.append(sum((q[h] @ k[h].T / 2).softmax(1) @ v[h] for h in range(2)) / 2)
    torch.testing.assert_close(layer(x, offsets=torch.tensor([0, 3]))[0], torch.cat(want, 1))


@pytest.mark.parametrize("mask", [None, PADDING, torch.randn(3, 5)])
def test_the_fused_and_general_paths_agree(layer, x, mask):
    with warnings.catch_warnings(action="error"):
        fused, none = layer(x, x, x, mask, need_weights=False)
    with pytest.warns(SlowPathWarning):
        general, weights = layer(x, x, x, mask)
    assert none is None
    torch.testing.assert_close(fused, general)
    torch.testing.assert_close(weights.sum(-1), torch.ones(3, 5))


def test_packed_nested_padded_and_lone_rows_agree(layer, x):
    padded = layer(x, x, x, PADDING, need_weights=False)[0][~PADDING]
    rows, offsets = x[~PADDING], torch.tensor([0, 5, 7, 8])
    torch.testing.assert_close(layer(rows, offsets=offsets)[0], padded)
    nested = torch.nested.nested_tensor_from_jagged(rows, offsets)
    torch.testing.assert_close(layer(nested)[0].values(), padded)
    torch.testing.assert_close(layer.alone(rows[-1:]), padded[-1:])


@pytest.mark.parametrize("rate", [0, 0.5])
def test_naming_the_lone_rows_changes_nothing(target, rate):
    layer = FactorAttention(16, 2, rate, num_factors=2, device=target.device)
    offsets = torch.tensor([*range(131), 135, 137], device=target.device)
    x = torch.randn(137, 16, device=target.device, requires_grad=True)

    def run(solo_rows):
        torch.manual_seed(1)
        out = layer.packed(x, offsets, solo_rows=solo_rows)
        return out, torch.autograd.grad(out.square().sum(), [x, *layer.parameters()])

    torch.testing.assert_close(run(130), run(0))


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("shapes", [((3, 3, 16), (3, 3, 16)), ((4, 16), (6, 16))])
@pytest.mark.parametrize("average", [False, True])
def test_shapes_are_those_of_multihead_attention(batch_first, shapes, average):
    q, k = map(torch.randn, shapes)
    ours, theirs = (
        kind(16, 2, batch_first=batch_first)(q, k, k, average_attn_weights=average)
        for kind in (FactorAttention, nn.MultiheadAttention)
    )
    assert [t.shape for t in ours] == [t.shape for t in theirs]


def test_attn_mask_hides_later_rows(layer, x):
    causal = torch.ones(5, 5).triu(1).bool()
    want = layer(x[:, :2], need_weights=False)[0][:, 1]
    for options in (
        {"attn_mask": causal},
        {"attn_mask": causal.expand(6, 5, 5)},
        {"is_causal": True},
    ):
        torch.testing.assert_close(layer(x, x, x, **options)[0][:, 1], want)


def test_dropout_applies_in_training_alone(x):
    layer = FactorAttention(16, 2, 0.5)
    assert not layer(x, need_weights=False)[0].equal(layer(x, need_weights=False)[0])
    layer.eval()
    assert layer(x, need_weights=False)[0].equal(layer(x, need_weights=False)[0])


@pytest.mark.parametrize("built", [False, True])
@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.filterwarnings("ignore:.*nested.tensor")
def test_replaces_self_attn_in_torchs_transformer(x, built, batch_first):
    model = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, batch_first=batch_first)
    model = nn.TransformerEncoder(model, 2) if built else model
    for block in model.layers if built else [model]:
        block.self_attn = FactorAttention(16, 2, batch_first=batch_first)

    def run(model):
        swap = (lambda t: t) if batch_first else (lambda t: t.transpose(0, 1))
        return swap(model(swap(x), src_key_padding_mask=PADDING))[~PADDING]

    with warnings.catch_warnings(action="error", category=SlowPathWarning):
        trained = run(model)
        trained.pow(3).sum().backward()
        assert all(p.grad.abs().sum() > 0 for p in model.parameters())
        torch.testing.assert_close(run(model.eval()), trained)
        with torch.no_grad():
            torch.testing.assert_close(run(copy.deepcopy(model)), trained)


def test_compiles_as_one_graph(layer, x):
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    for need_weights in (False, True):
        torch.testing.assert_close(*(f(x, x, x, PADDING, need_weights) for f in (compiled, layer)))


def test_clear_errors(layer, x):
    with pytest.raises(ValueError, match="embed_dim 20 is not divisible by num_factors 8"):
        FactorAttention(20, 4)
    with pytest.raises(ValueError, match="8 wide, but embed_dim is 16"):
        layer(x[..., :8], need_weights=False)
    with pytest.raises(ValueError, match=r"key_padding_mask must be \[3, 5\]"):
        layer(x, x, x, PADDING.T)
