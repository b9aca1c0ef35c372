"""The ops and DAGA's step in careful plain PyTorch, with static shapes so that they compile.

Everything that depends on the batch alone (indices, masks, pairs) is built before the clock starts.
"""

import math

import torch
from torch.nn import functional as F

from daga_fast.ops import mlp
from daga_fast.ops.ragged import list_entries

from .dropout import Dropout


class Layout:
    """Index tensors for packed groups."""

    def __init__(self, offsets):
        self.offsets, self.sizes = offsets, offsets.diff()
        self.group = torch.repeat_interleave(self.sizes)
        self.groups, self.rows, self.longest = (
            len(self.sizes),
            len(self.group),
            int(self.sizes.max()),
        )
        every = torch.arange(self.rows, device=offsets.device)
        self.query, self.key, _ = list_entries(every, offsets, self.group, self.rows)
        self.real = torch.arange(self.longest, device=offsets.device) < self.sizes[:, None]
        self.by_size = self.sizes[self.group].argsort(stable=True)
        self.back = self.by_size.argsort()
        self.buckets = list(
            zip(*(t.tolist() for t in self.sizes.unique(return_counts=True)), strict=True)
        )


def segment_softmax(scores, segment, count):
    scores, index = scores.float(), segment.view(-1, *[1] * (scores.dim() - 1)).expand_as(scores)
    zeros = scores.new_zeros(count, *scores.shape[1:])
    top = zeros.scatter_reduce(0, index, scores.detach(), "amax", include_self=False)
    exps = (scores - top.index_select(0, segment)).exp()
    return exps / zeros.index_add(0, segment, exps).index_select(0, segment)


def attention_by_pairs(q, k, v, layout):
    logits = (q.index_select(0, layout.query) * k.index_select(0, layout.key)).sum(-1)
    weights = segment_softmax(logits * q.shape[-1] ** -0.5, layout.query, layout.rows)
    parts = (weights[..., None].to(v.dtype) * v.index_select(0, layout.key)).mean(2)
    return parts.new_zeros(layout.rows, *parts.shape[1:]).index_add(0, layout.query, parts)


def attention_by_size(q, k, v, layout):
    """One SDPA call for each group size, with no padding. Rows must be sorted by size."""
    lengths = [size * count for size, count in layout.buckets]
    outs = []
    for (size, count), *parts in zip(
        layout.buckets, *(t.split(lengths) for t in (q, k, v)), strict=True
    ):
        heads = (t.reshape(count, size, -1, t.shape[-1]).transpose(1, 2) for t in parts)
        outs.append(
            F.scaled_dot_product_attention(*heads).transpose(1, 2).reshape(parts[0].shape).mean(2)
        )
    return torch.cat(outs)


def attention_padded(q, k, v, real):
    """On [groups, longest, factors, heads, width]."""
    heads = (t.flatten(2, 3).transpose(1, 2) for t in (q, k, v))
    out = F.scaled_dot_product_attention(*heads, real[:, None, None])
    return out.transpose(1, 2).reshape(q.shape).mean(3)


def pool(x, query, layout):
    weights = segment_softmax((x * query).sum(-1), layout.group, layout.groups)
    return x.new_zeros(layout.groups, *x.shape[1:]).index_add(
        0, layout.group, x * weights[..., None].to(x.dtype)
    )


def draw_negatives(layout):
    """Rows of other groups. It skips the check that their users are no members, which we do."""
    others = (layout.rows - layout.sizes)[:, None]
    drawn = (torch.rand(layout.groups, 5, device=others.device) * others).long()
    return (drawn + (drawn >= layout.offsets[:-1, None]) * layout.sizes[:, None]) % layout.rows


def discriminator(members, groups, weight, layout, negatives=None):
    negatives = draw_negatives(layout) if negatives is None else negatives
    projected = torch.einsum("fij,gfj->gfi", weight.to(groups.dtype), groups)
    inside = (members * projected.index_select(0, layout.group)).sum(-1)
    others = members.index_select(0, negatives.flatten()).unflatten(0, negatives.shape)
    outside = -(others * projected[:, None]).sum(-1)
    positive, negative = (
        F.logsigmoid(s.float()).logsumexp(-1) - math.log(s.shape[-1]) for s in (inside, outside)
    )
    return -(negative.sum(1).index_add(0, layout.group, positive) / (layout.sizes + 5)).mean()


class Targets:
    def __init__(self, items, offsets, rows, catalog):
        self.row, entry, sizes = list_entries(items, offsets, rows, catalog)
        self.item, self.share = items[entry], 1 / sizes[self.row]
        self.place = self.row * catalog + self.item


def cross_entropy(x, weight, bias, targets):
    """The sum of the rows' losses."""
    logits = F.linear(x, weight.to(x.dtype), bias.to(x.dtype))
    return -(logits.log_softmax(1).flatten().index_select(0, targets.place) * targets.share).sum()


def cross_entropy_split(x, weight, bias, targets):
    """The same, with the targets' logits from their table rows, so no scatter meets the logits."""
    logits = F.linear(x, weight.to(x.dtype), bias.to(x.dtype))
    hits = (x.index_select(0, targets.row) * weight.index_select(0, targets.item)).sum(1)
    return logits.float().logsumexp(1).sum() - ((hits + bias[targets.item]) * targets.share).sum()


def products(x, weight):
    """The catalogue loss's three products alone, into buffers that are reused."""
    x, weight = x.detach()[:4096], weight.detach().to(x.dtype)[:32_768]
    logits, dx, dweight = x @ weight.T, torch.empty_like(x), torch.empty_like(weight)

    def run():
        torch.mm(x, weight.T, out=logits)
        torch.mm(logits, weight, out=dx)
        torch.mm(logits.T, x, out=dweight)

    return run


def exact_targets(losses, lists):
    return Targets(*losses.targets, lists, len(losses.network.history))


def block(layer, x, which=slice(None)):
    return mlp.reference(x, layer.w1[which], layer.b1[which], layer.w2[which], layer.b2[which])


class PlainParts:
    """Of the `daga` preset, on the same network and one fixed batch of people."""

    def __init__(self, losses, people, hidden=None):
        self.losses, self.net = losses, losses.network
        self.dropout = Dropout(self.net.settings.dropout).train(self.net.training)
        row, entry, _ = list_entries(*losses.histories, people, len(self.net.history))
        if losses.sources is not None and hidden is not None:
            shown = (hidden[row] < 0) | (losses.sources[entry] != hidden[row])
            row, entry = row[shown], entry[shown]
        sizes = row.bincount(minlength=len(people))
        self.items, self.starts = losses.histories[0][entry], sizes.cumsum(0) - sizes
        self.scale = sizes.clamp(min=1).rsqrt()

    def bags(self):
        """Outside the compiled part: on a CPU, dropping entries beats weighting them by zero."""
        table, rate = self.net.history, self.net.settings.input_dropout * self.net.training
        kept = torch.rand(len(self.items), device=table.device) >= rate
        if table.is_cuda:
            sums = F.embedding_bag(
                self.items, table, self.starts, mode="sum", per_sample_weights=kept.float()
            )
        else:
            starts = F.pad(kept.cumsum(0), (1, 0))[self.starts]
            sums = F.embedding_bag(self.items[kept], table, starts, mode="sum")
        return sums * (self.scale[:, None] / (1 - rate))

    def encoded(self, bags):
        net = self.net
        x = (bags + net.history_bias).tanh()
        x = x.to(torch.bfloat16 if self.losses.mixed else torch.float32)
        return (x + net.encoder1(self.dropout(x)).tanh()).unflatten(1, (net.settings.factors, -1))

    def attended_alone(self, users):
        factors, heads = self.net.settings.factors, self.net.settings.heads
        for layer in self.net.attention:
            values = block(layer.qkv, users, slice(2 * factors, None))
            users = users + values.unflatten(2, (heads, -1)).mean(2)
        return users

    def predicted(self, predictor, x):
        x = x.flatten(1)
        return self.dropout(predictor.norm(x + predictor.layer(x).tanh()))


class PlainPretraining(PlainParts):
    """`Losses.pretraining`"""

    def __init__(self, losses, users, cross_entropy, targets_of=exact_targets):
        super().__init__(losses, users)
        self.cross_entropy, self.targets = cross_entropy, targets_of(losses, users)

    def rest(self, bags):
        with self.losses.autocast():
            users = self.attended_alone(self.encoded(bags))
            x = self.predicted(self.net.user_predictor, users)
        table = self.net.item_tables[0]
        return self.cross_entropy(x.to(users.dtype), table.weight, table.bias, self.targets) / len(
            x
        )


class PlainLoss(PlainParts):
    """`Losses.primary`"""

    def __init__(self, losses, packed, attention, cross_entropy, targets_of=exact_targets):
        self.attention, self.cross_entropy = attention, cross_entropy
        batch, self.solo_rows = losses.examples.unpack(packed), losses.examples.user_batch
        # Groups in order of size, as `attention_by_size` needs.
        layout = Layout(batch.group_offsets)
        order = layout.sizes.argsort(stable=True)
        self.layout = Layout(F.pad(layout.sizes[order].cumsum(0), (1, 0)))
        rows = torch.cat(
            [torch.arange(self.solo_rows, device=order.device), self.solo_rows + layout.by_size]
        )
        super().__init__(losses, batch.people[rows], batch.hidden[rows])
        lists = torch.cat([batch.targets[: self.solo_rows], batch.targets[self.solo_rows :][order]])
        self.targets = targets_of(losses, lists)

    def rest(self, bags, negatives=None):
        net, layout, sizes = self.net, self.layout, [self.solo_rows, self.layout.rows]
        with self.losses.autocast():
            users, members = self.encoded(bags).split(sizes)
            for layer in net.attention:
                qkv = block(layer.qkv, members.repeat(1, 3, 1))
                qkv = qkv.unflatten(2, (net.settings.heads, -1))
                members = members + self.attention(*qkv.chunk(3, 1), layout)
            x = torch.cat([self.attended_alone(users), members])
            users, members = (x + block(net.encoder2, x)).split(sizes)
            groups = pool(members, net.query, layout)
            predictors = (net.user_predictor, users), (net.group_predictor, groups)
            x = torch.cat([self.predicted(*pair) for pair in predictors])
            mi = discriminator(members, groups, net.discriminator, layout, negatives)
        table = net.item_tables[0]
        loss = self.cross_entropy(x.to(members.dtype), table.weight, table.bias, self.targets)
        return loss / self.solo_rows + net.settings.mi_weight * mi
