"""What `factor_attention`'s kernels take and give."""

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
    key_bias: Tensor | None
    seed: Tensor | None
    dropout: float

    def apart(self) -> tuple[Tensor, ...]:
        return self.q.unbind(1) if self.k is None or self.v is None else (self.q, self.k, self.v)


class Outputs(NamedTuple):
    out: Tensor  # [rows, factors, width]


def allocate(backend: Backend, inputs: Inputs) -> Outputs:
    q = inputs.q
    return Outputs(empty(q, (q.shape[0], q.shape[-3], q.shape[-1])))


def arguments(inputs: Inputs) -> dict[str, Argument]:
    """Of both passes' kernels. Slices of one packed tensor are read in place."""
    q, k, v = inputs.apart()
    _, _, heads, width = q.shape
    strides = q.stride()
    if not (strides == k.stride() == v.stride() and strides[1:] == (heads * width, width, 1)):
        q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    return {
        "q": q,
        "k": k,
        "v": v,
        "key_bias": contiguous(inputs.key_bias, torch.float32),
        "offsets": contiguous(inputs.offsets, torch.int64),
        "seed": inputs.seed,
        "dropout": inputs.dropout,
    }


def forward(backend: Backend, inputs: Inputs, outputs: Outputs) -> None:
    backend.launch("attention_forward", **arguments(inputs), out=outputs.out)


def gradients(
    backend: Backend, inputs: Inputs, grad: Tensor, softmaxes: Tensor | None
) -> Gradients:
    q = inputs.q
    dqkv = empty(q, (q.shape[0], 3, *q.shape[-3:]))
    grad = contiguous(grad, q.dtype)
    backend.launch(
        "attention_backward", **arguments(inputs), grad=grad, dqkv=dqkv, softmaxes=softmaxes
    )
    if inputs.k is None:
        return Gradients({"q": dqkv})
    return Gradients(dict(zip("qkv", dqkv.unbind(1), strict=True)))
