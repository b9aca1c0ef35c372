"""The sampled softmax in careful plain PyTorch, for the losses of bench/plain.py."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from daga_fast.ops.ragged import list_entries


class Picks(NamedTuple):
    """A batch's own items and its sample, with every index that the loss needs."""

    touched: Tensor  # the distinct items, which the next two are numbered by
    own: Tensor  # [entries]
    sample: Tensor
    row: Tensor  # [entries]
    offsets: Tensor  # of each row's entries
    shares: Tensor
    correction: Tensor  # [rows, sample]: -log(chance), or -inf for a row's own item


def picks_of(losses, lists):
    own, sample, catalog = losses.own, losses.draw(), len(losses.network.history)
    row, entry, sizes = list_entries(own.items, own.offsets, lists, catalog)
    touched, place = torch.cat([own.items[entry], sample.items]).unique(return_inverse=True)
    mine, drawn = place.split([len(entry), len(sample.items)])
    is_own = torch.zeros(len(lists), len(touched), dtype=torch.bool, device=lists.device)
    is_own[row, mine] = True
    correction = torch.where(is_own[:, drawn], -torch.inf, -sample.log_chances)
    offsets = F.pad(sizes.cumsum(0), (1, 0))
    return Picks(touched, mine, drawn, row, offsets, own.shares[entry], correction)


def by_gathering(x, vectors, picks):
    return (x.index_select(0, picks.row) * vectors.index_select(0, picks.own)).sum(1)


def by_sparse_product(x, vectors, picks):
    values, shape = x.new_zeros(len(picks.own)), (len(x), len(vectors))
    pattern = torch.sparse_csr_tensor(
        picks.offsets, picks.own, values, shape, check_invariants=False
    )
    return torch.sparse.sampled_addmm(pattern, x, vectors.T, beta=0).values()


def loss_with(own_logits):
    def loss(x, weight, bias, picks):
        """The sum of the rows' losses."""
        vectors, biases = (table.index_select(0, picks.touched) for table in (weight, bias))
        x = x.float()
        exact = own_logits(x, vectors, picks) + biases.index_select(0, picks.own)
        drawn = (table.index_select(0, picks.sample) for table in (vectors, biases))
        others = (F.linear(x, *drawn) + picks.correction).logsumexp(1)
        top = others.detach().scatter_reduce(0, picks.row, exact.detach(), "amax")
        totals = (others - top).exp().index_add(0, picks.row, (exact - top[picks.row]).exp())
        return (top + totals.log()).sum() - exact.dot(picks.shares)

    return loss


FORMS = [
    (loss_with(by_gathering), picks_of),
    (loss_with(by_sparse_product), picks_of),
    (torch.compile(loss_with(by_gathering), dynamic=True), picks_of),
]
