"""What the attention kernels take and give, for packed groups and for a batch of one length."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...runtime.backend import Argument, Backend
from ...runtime.buffers import contiguous, empty
from ...runtime.gradients import Gradients


class Inputs(NamedTuple):
    q: Tensor  # [rows, factors, heads, width]; without k and v, all three as [rows, 3, ...]
    k: Tensor | None
    v: Tensor | None
    offsets: Tensor
    key_offsets: Tensor | None
    key_bias: Tensor | None
    seed: Tensor | None
    dropout: float
    causal: bool


class Outputs(NamedTuple):
    out: Tensor  # [rows, factors, width]


class BatchInputs(NamedTuple):
    q: Tensor  # [batch, queries, factors, heads, width], or all three as in `Inputs`
    k: Tensor | None  # [batch, keys, factors, heads, width]
    v: Tensor | None
    key_bias: Tensor | None  # [batch, keys]
    fixed_mask: Tensor | None  # float32 [batch or 1, heads or 1, queries, keys]
    learned_mask: Tensor | None  # the same with a gradient; a call has one mask at most
    seed: Tensor | None
    dropout: float
    causal: bool
    weight_heads: int  # how many heads the returned weights have


class BatchOutputs(NamedTuple):
    out: Tensor  # [batch, queries, factors, width]
    weights: Tensor  # float32 [batch, weight_heads, queries, keys]


class Batch(NamedTuple):
    size: int
    queries: int
    keys: int


def apart(q: Tensor, k: Tensor | None, v: Tensor | None) -> tuple[Tensor, ...]:
    return q.unbind(-4) if k is None or v is None else (q, k, v)


def batch_of(inputs: BatchInputs) -> Batch:
    size, queries = inputs.q.shape[:2]
    return Batch(size, queries, keys=queries if inputs.k is None else inputs.k.shape[1])


def allocate(backend: Backend, inputs: Inputs) -> Outputs:
    q = inputs.q
    return Outputs(empty(q, (q.shape[0], q.shape[-3], q.shape[-1])))


def allocate_batch(backend: Backend, inputs: BatchInputs) -> BatchOutputs:
    q, batch = inputs.q, batch_of(inputs)
    return BatchOutputs(
        out=empty(q, (batch.size, batch.queries, q.shape[-3], q.shape[-1])),
        weights=empty(
            q, (batch.size, inputs.weight_heads, batch.queries, batch.keys), torch.float32
        ),
    )


def forward(backend: Backend, inputs: Inputs, outputs: Outputs) -> None:
    arguments = _packed_arguments(inputs)
    backend.launch("attention_forward", **arguments, out=outputs.out, weights=None, softmaxes=None)


def forward_batch(
    backend: Backend, inputs: BatchInputs, outputs: BatchOutputs, softmaxes: Tensor | None = None
) -> None:
    backend.launch(
        "attention_forward",
        **_batch_arguments(inputs),
        out=outputs.out.flatten(0, 1),
        weights=outputs.weights if inputs.weight_heads else None,
        softmaxes=softmaxes,
    )


def backward(
    backend: Backend,
    inputs: Inputs,
    outputs: Outputs,
    grads: dict[str, Tensor],
    softmaxes: Tensor | None = None,
) -> Gradients:
    found = _empty_gradients(inputs)
    dq, dk, dv = apart(found["q"], found.get("k"), found.get("v"))
    backend.launch(
        "attention_backward",
        **_packed_arguments(inputs),
        grad=contiguous(grads["out"], inputs.q.dtype),
        weights_grad=None,
        dq=dq,
        dk=dk,
        dv=dv,
        mask_grad=None,
        softmaxes=softmaxes,
    )
    return Gradients(found)


def backward_batch(
    backend: Backend,
    inputs: BatchInputs,
    outputs: BatchOutputs,
    grads: dict[str, Tensor],
    softmaxes: Tensor | None = None,
) -> Gradients:
    q, mask, found = inputs.q, inputs.learned_mask, _empty_gradients(inputs)
    dq, dk, dv = (t.flatten(0, 1) for t in apart(found["q"], found.get("k"), found.get("v")))
    grad = grads["out"] if "out" in grads else allocate_batch(backend, inputs).out.zero_()
    mask_grad = None if mask is None else empty(mask, (q.shape[0], *mask.shape[1:]))
    backend.launch(
        "attention_backward",
        **_batch_arguments(inputs),
        grad=contiguous(grad, q.dtype).flatten(0, 1),
        weights_grad=contiguous(grads.get("weights")) if inputs.weight_heads else None,
        dq=dq,
        dk=dk,
        dv=dv,
        mask_grad=mask_grad,
        softmaxes=softmaxes,
    )
    if mask is not None and mask_grad is not None:
        found["learned_mask"] = mask_grad.sum_to_size(mask.shape)
    return Gradients(found)


def _empty_gradients(inputs: Inputs | BatchInputs) -> dict[str, Tensor]:
    named = {"q": inputs.q, "k": inputs.k, "v": inputs.v}
    return {name: empty(t, t.shape) for name, t in named.items() if t is not None}


def _rows(q: Tensor, k: Tensor, v: Tensor) -> dict[str, Argument]:
    """As the kernels read them. Slices of one packed tensor are read in place."""
    _, _, heads, width = q.shape
    row = heads * width, width, 1
    if k.stride() != v.stride() or k.stride()[1:] != row:
        k, v = k.contiguous(), v.contiguous()
    return {"q": q if q.stride()[1:] == row else q.contiguous(), "k": k, "v": v}


def _packed_arguments(inputs: Inputs) -> dict[str, Argument]:
    offsets, key_offsets = contiguous(inputs.offsets, torch.int64), inputs.key_offsets
    return {
        **_rows(*apart(inputs.q, inputs.k, inputs.v)),
        "offsets": offsets,
        "key_offsets": offsets if key_offsets is None else contiguous(key_offsets, torch.int64),
        "batch": None,
        "key_bias": contiguous(inputs.key_bias, torch.float32),
        "mask": None,
        "seed": inputs.seed,
        "dropout": inputs.dropout,
        "causal": inputs.causal,
    }


def _batch_arguments(inputs: BatchInputs) -> dict[str, Argument]:
    key_bias = contiguous(inputs.key_bias, torch.float32)
    mask = inputs.fixed_mask if inputs.learned_mask is None else inputs.learned_mask
    return {
        **_rows(*(t.flatten(0, 1) for t in apart(inputs.q, inputs.k, inputs.v))),
        "offsets": None,
        "key_offsets": None,
        "batch": batch_of(inputs),
        "key_bias": None if key_bias is None else key_bias.flatten(),
        "mask": contiguous(mask),
        "seed": inputs.seed,
        "dropout": inputs.dropout,
        "causal": inputs.causal,
    }
