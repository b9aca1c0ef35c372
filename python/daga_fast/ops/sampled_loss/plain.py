"""`sampled_cross_entropy` in plain PyTorch."""

import torch
from torch import Tensor
from torch.nn.functional import embedding

from ..ragged import list_entries
from .signature import OwnItems, Sample


def reference(
    x: Tensor, weight: Tensor, bias: Tensor, own: OwnItems, rows: Tensor, sample: Sample
) -> Tensor:
    row, entry, _ = list_entries(own.items, own.offsets, rows, len(weight))
    touched, place = torch.cat([own.items[entry], sample.items]).unique(return_inverse=True)
    vectors = embedding(touched, weight, sparse=True)
    biases = torch.gather(bias, 0, touched.long(), sparse_grad=True)
    mine, drawn = place.split([len(entry), len(sample.items)])

    exact = (x[row] * vectors[mine]).sum(1) + biases[mine]
    others = x @ vectors[drawn].T + (biases[drawn] - sample.log_chances)
    column = drawn.new_full(touched.shape, -1)
    column[drawn] = torch.arange(len(drawn), device=x.device)
    twice = column[mine] >= 0
    others = others.index_put((row[twice], column[mine][twice]), others.new_full((), -torch.inf))

    lowest = x.new_full((len(x), 1), torch.finfo(x.dtype).min)
    top = torch.cat([others, lowest], 1).amax(1).scatter_reduce(0, row, exact, "amax").detach()
    total = (others - top[:, None]).exp().sum(1).index_add(0, row, (exact - top[row]).exp())
    surprise = (top + total.log())[row] - exact
    shares = own.shares[entry].to(x.dtype)
    return x.new_zeros(len(x)).index_add(0, row, torch.where(shares != 0, shares * surprise, 0))
