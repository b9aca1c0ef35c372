"""What `sampled_cross_entropy` and its kernels take and give."""

from typing import NamedTuple

from torch import Tensor


class OwnItems(NamedTuple):
    """Lists of the items on which a softmax is exact. None may be twice in one list."""

    items: Tensor  # [entries]
    offsets: Tensor  # [lists + 1]
    shares: Tensor  # [entries]: each one's share of its list's targets, or 0


class Sample(NamedTuple):
    """Distinct items, which every row shares."""

    items: Tensor
    log_chances: Tensor  # of being in the sample


class Inputs(NamedTuple):
    x: Tensor  # [rows, width]
    weight: Tensor
    bias: Tensor
    items: Tensor
    offsets: Tensor
    shares: Tensor
    rows: Tensor
    sample: Tensor
    log_chances: Tensor
    starts: Tensor  # [rows + 1]: where each row's own items lie among the batch's
    entries: int  # the last of those


class Outputs(NamedTuple):
    losses: Tensor  # [rows]
    vectors: Tensor  # [sample, width]: the sample's rows of the table
    sampled: Tensor  # [rows, sample]: each loss's derivatives by the sample's logits
    slopes: Tensor  # [rows, width]: the own items' part of each loss's gradient by its row
    entry_items: Tensor  # [entries]
    entry_rows: Tensor  # [entries]
    derivatives: Tensor  # [entries], by each own item's logit
