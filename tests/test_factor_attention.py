import copy
import warnings

import pytest
import torch
from torch import func, nn
from torch.utils.checkpoint import checkpoint

from daga_fast.nn import FactorAttention
from daga_fast.ops import SlowPathWarning
from daga_fast.ops.attention import vendor

pytestmark = pytest.mark.filterwarnings("error::daga_fast.ops.SlowPathWarning")
PADDING = torch.tensor([[0, 0, 0, 0, 0], [0, 0, 1, 1, 1], [0, 1, 1, 1, 1]]).bool()
CAUSAL = torch.ones(5, 5).triu(1).bool()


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
def test_the_kernels_agree_with_plain_float64(layer, x, mask):
    fused, none = layer(x, x, x, mask, need_weights=False)
    out, weights = layer(x, x, x, mask)
    with pytest.warns(SlowPathWarning, match="float64"):
        plain = layer.double()(x.double(), key_padding_mask=mask)
    assert none is None
    assert fused.equal(out)
    torch.testing.assert_close((out, weights), plain, check_dtype=False, atol=1e-6, rtol=1e-5)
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
    want = layer(x[:, :2], need_weights=False)[0][:, 1]
    for options in (
        {"attn_mask": CAUSAL},
        {"attn_mask": CAUSAL.expand(6, 5, 5)},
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
        FactorAttention(20, 4, num_factors=8)
    with pytest.raises(ValueError, match="kdim 6 is not divisible by num_factors 4"):
        FactorAttention(20, 4, kdim=6, num_factors=4)
    for name in ("add_bias_kv", "add_zero_attn"):
        with pytest.raises(ValueError, match=f"has no {name}"):
            FactorAttention(16, 2, **{name: True})
    with pytest.raises(ValueError, match="key is 16 wide, but kdim is 8"):
        FactorAttention(16, 2, kdim=8)(x)
    with pytest.raises(ValueError, match="share a batch size"):
        layer(x, x[:1], x[:1])
    with pytest.raises(ValueError, match="key and value a length"):
        layer(x, x, x[:, :4])
    with pytest.raises(TypeError, match="share a dtype"):
        layer(x, x.bfloat16())
    with pytest.raises(ValueError, match=r"attn_mask must be \[6, 5, 5\]"):
        layer(x, attn_mask=CAUSAL.expand(3, 5, 5))
    with pytest.raises(ValueError, match="takes no mask or need_weights"):
        layer(x[0], need_weights=True, offsets=torch.tensor([0, 5]))
    with pytest.raises(ValueError, match="8 wide, but embed_dim is 16"):
        layer(x[..., :8], need_weights=False)
    with pytest.raises(ValueError, match=r"key_padding_mask must be \[3, 5\]"):
        layer(x, x, x, PADDING.T)


def test_the_constructor_is_multihead_attentions():
    arguments = 24, 3, 0.0, False, False, False, 12, 18, True
    ours, theirs = FactorAttention(*arguments), nn.MultiheadAttention(*arguments)
    inputs = torch.randn(2, 4, 24), torch.randn(2, 7, 12), torch.randn(2, 7, 18)
    out, weights = ours(*inputs)
    assert [out.shape, weights.shape] == [t.shape for t in theirs(*inputs)]
    assert list(ours.state_dict()) == ["q.w1", "q.w2", "k.w1", "k.w2", "v.w1", "v.w2"]
    assert all(g.any() for g in torch.autograd.grad(out.square().sum(), list(ours.parameters())))


@pytest.mark.parametrize(("width", "factors"), [(64, 8), (50, 5), (60, 6), (4, 4), (13, 1)])
def test_the_factors_divide_the_width(width, factors):
    assert FactorAttention(width, 3).num_factors == factors


def test_no_bias_is_a_bias_of_zero(layer, x):
    unbiased = FactorAttention(16, 2, bias=False, num_factors=4, batch_first=True, device="meta")
    weights = {name: t for name, t in layer.state_dict().items() if ".w" in name}
    unbiased.to_empty(device="cpu").load_state_dict(weights)
    torch.testing.assert_close(unbiased(x), layer(x))
    torch.testing.assert_close(unbiased(x, x[:, :3]), layer(x, x[:, :3]))


def test_each_head_has_its_own_mask_and_weights(layer, x):
    mask = torch.rand(6, 5, 5) < 0.5
    weights = layer(x, attn_mask=mask, average_attn_weights=False)[1]
    assert (weights == 0).equal(mask.view(3, 2, 5, 5))
    torch.testing.assert_close(layer(x, attn_mask=mask)[1], weights.mean(1))


@pytest.mark.parametrize("options", [{}, {"need_weights": False, "is_causal": True}])
def test_equal_tensors_act_as_one_under_dropout(target, x, options):
    layer, x = FactorAttention(16, 2, 0.3, num_factors=2, device=target.device), x.to(target.device)

    def seeded(*inputs, **more):
        torch.manual_seed(1)
        return layer(*inputs, **options, **more)

    torch.testing.assert_close(seeded(x, x.clone(), x.clone()), seeded(x, x, x))
    rows, offsets = x[0], torch.tensor([0, 2, 5], device=target.device)
    torch.testing.assert_close(*(seeded(rows, t, offsets=offsets) for t in (rows.clone(), rows)))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_with_dropout(x, reentrant):
    layer = FactorAttention(16, 2, 0.3)

    def gradient(call):
        torch.manual_seed(1)
        leaf = x.clone().requires_grad_()
        call(leaf, leaf, leaf, None, False)[0].square().sum().backward()
        return leaf.grad

    again = gradient(lambda *inputs: checkpoint(layer, *inputs, use_reentrant=reentrant))
    torch.testing.assert_close(again, gradient(layer))


@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
@pytest.mark.filterwarnings("ignore:.*nested.tensor")
def test_nested_cross_attention(target, layout):
    layer = FactorAttention(8, 2, kdim=4, vdim=4, num_factors=2, device=target.device)
    if target.name == "gpu-on-host":
        pytest.skip("the stand-in has no nested tensors")
    queries = [torch.randn(n, 8, device=target.device) for n in (2, 5)]
    keys = [torch.randn(n, 4, device=target.device) for n in (70, 3)]
    nested = (torch.nested.nested_tensor(parts, layout=layout) for parts in (queries, keys))
    want = [layer(q, k, is_causal=True)[0] for q, k in zip(queries, keys, strict=True)]
    torch.testing.assert_close(layer(*nested, is_causal=True)[0].unbind(), want)


@pytest.mark.filterwarnings("ignore:.*nested.tensor")
def test_long_nested_input_is_padded_for_the_vendor(layer, monkeypatch):
    nested = torch.nested.nested_tensor([torch.randn(n, 16) for n in (70, 3)])
    want = layer(nested)[0].unbind()
    monkeypatch.setattr(vendor, "takes", lambda *_, **__: True)
    torch.testing.assert_close(layer(nested)[0].unbind(), want)


@pytest.mark.parametrize("batch_first", [False, True])
def test_replaces_both_attentions_in_torchs_decoder(x, batch_first):
    block = nn.TransformerDecoderLayer(16, 2, 32, dropout=0.0, batch_first=batch_first)
    block.self_attn = FactorAttention(16, 2, batch_first=batch_first)
    block.multihead_attn = FactorAttention(16, 2, batch_first=batch_first)
    model, target = nn.TransformerDecoder(block, 2), torch.randn(3, 4, 16)

    def run(target, memory):
        swap = (lambda t: t) if batch_first else (lambda t: t.transpose(0, 1))
        mask = nn.Transformer.generate_square_subsequent_mask(target.shape[1])
        return swap(model(swap(target), swap(memory), mask, memory_key_padding_mask=PADDING))

    trained = run(target, x)
    trained.pow(3).sum().backward()
    assert all(p.grad.abs().sum() > 0 for p in model.parameters())
    model.eval()
    with torch.no_grad():  # neither later rows nor padding reach a row
        changed = run(target[:, :2], x.masked_fill(PADDING[..., None], 7))
    torch.testing.assert_close(changed, trained[:, :2])


def test_grad_and_vmap(layer, x):
    parameters, mask = dict(layer.named_parameters()), torch.randn(5, 4, requires_grad=True)

    def loss(parameters, mask, rows):
        out, weights = func.functional_call(
            layer, parameters, (rows, rows[:4]), {"attn_mask": mask}
        )
        return out.sin().sum() + weights.square().sum()

    by_mask, *by_parameters = zip(
        *(
            torch.autograd.grad(loss(parameters, mask, rows), [mask, *parameters.values()])
            for rows in x
        ),
        strict=True,
    )
    got = func.vmap(func.grad(loss, (0, 1)), (None, None, 0))(parameters, mask, x)
    torch.testing.assert_close(list(got[0].values()), [torch.stack(g) for g in by_parameters])
    torch.testing.assert_close(got[1], torch.stack(by_mask))
    through = func.vmap(loss, (None, 0, 0))(parameters, mask.expand(3, 5, 4), x).sum()
    torch.testing.assert_close(torch.autograd.grad(through, mask)[0], sum(by_mask))


class Calls(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, memory, padding, mask):
        x = self.layer(x, is_causal=True, need_weights=False)[0]
        return self.layer(x, memory, memory, padding, attn_mask=mask)


@pytest.mark.parametrize("batch_first", [False, True])
def test_export_with_dynamic_batch_and_lengths(batch_first):
    def inputs(batch, queries, keys):
        sequences = [(batch, n, 16) if batch_first else (n, batch, 16) for n in (queries, keys)]
        masks = torch.rand(batch, keys) < 0.3, torch.randn(queries, keys)
        return *map(torch.randn, sequences), *masks

    module = Calls(FactorAttention(16, 2, batch_first=batch_first))
    batch, queries, keys = torch.export.dims("batch", "queries", "keys")
    shapes = [(batch, n, None) if batch_first else (n, batch, None) for n in (queries, keys)]
    shapes += [(batch, keys), (queries, keys)]
    program = torch.export.export(module, inputs(3, 4, 5), dynamic_shapes=shapes).module()
    for other in (inputs(2, 40, 70), inputs(1, 1, 3)):
        torch.testing.assert_close(program(*other), module(*other))


@pytest.mark.filterwarnings("ignore")
def test_forward_mode_and_onnx_are_refused(layer, x, tmp_path):
    with pytest.raises(NotImplementedError, match="no forward-mode"):
        func.jvp(layer, (x,), (x,))
    with pytest.raises(RuntimeError, match="has no ONNX form"):
        torch.onnx.export(layer, (x,), tmp_path / "layer.onnx", dynamo=False)


def test_autocast_with_mixed_inputs(layer, x):
    with torch.autocast("cpu", torch.bfloat16):
        found = layer(x, x.bfloat16(), attn_mask=CAUSAL)
    assert {t.dtype for t in found} == {torch.bfloat16}
    want = layer(x, attn_mask=CAUSAL)
    torch.testing.assert_close(found, want, check_dtype=False, atol=0.03, rtol=0.03)
