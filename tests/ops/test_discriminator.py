import pytest
import torch
from scipy.stats import chisquare

from daga_fast.ops import discriminator, discriminator_loss

from .helpers import SIZES, assert_accurate, offsets_of


def draw(target, sizes, users, count, padding=0, seed=1):
    z = torch.zeros(sum(sizes) + padding, 1, 1, device=target.device)
    ids = offsets_of(sizes).to(z.device), None if users is None else users.to(z.device)
    options = {"num_negatives": count, "seed": torch.tensor(seed, device=z.device)}
    floats = z, z.new_zeros(len(sizes), 1, 1), z.new_zeros(1, 1, 1)
    return discriminator_loss(*floats, *ids, **options, return_negatives=True)[1].cpu()


@pytest.mark.parametrize(
    ("sizes", "factors", "width", "scale"),
    [
        (SIZES, 8, 24, 0.3),
        (SIZES, 19, 7, 1),
        (SIZES, 1, 1, 1),
        (SIZES, 3, 8, 12),
        ([2000, 2], 2, 5, 1),
        ([1, 2] * 450, 1, 3, 1),  # more draws than a GPU searches unsorted
        ([4], 2, 5, 1),
        ([0], 2, 5, 1),
        ([], 2, 5, 1),
    ],
)
def test_matches_float64(target, dtype, sizes, factors, width, scale):
    rows = sum(sizes) + 2
    users = torch.randint(60, (rows,))
    negatives = draw(target, sizes, users, 5, padding=2)
    shapes = (rows, factors, width), (len(sizes), factors, width), (factors, width, width)
    assert_accurate(
        target,
        dtype,
        discriminator_loss,
        lambda *args, seed: discriminator.reference(*args[:4], negatives),
        [torch.randn(shape) * scale for shape in shapes],
        offsets_of(sizes),
        users,
        seed=torch.tensor(1),
    )


def test_reference_is_equation_10():
    z, p, w = torch.randn(3, 2, 4), torch.randn(2, 2, 4), torch.randn(2, 4, 4) / 4
    d = torch.einsum("ufi,fij,gfj->ugf", z, w, p).sigmoid().mean(2)
    first = (d[0, 0].log() + d[1, 0].log() + (1 - d[2, 0]).log()) / 3
    second = (d[2, 1].log() + (1 - d[0, 1]).log()) / 2
    got = discriminator.reference(z, p, w, offsets_of([2, 1]), torch.tensor([[2], [0]]))
    torch.testing.assert_close(got, -(first + second) / 2)


@pytest.mark.parametrize("crowd", [3, 400], ids=["rejection", "counting"])
def test_negatives_are_uniform_and_never_members(target, crowd):
    # The second group shares its user with the whole crowd; the last two rows are padding.
    users = torch.tensor([1, 2, 0, *[0] * crowd, 3, 4, 5, 6, 7])
    drawn = draw(target, [2, 1, *[1] * crowd, 3], users, 3000 if crowd == 3 else 300, padding=2)[1]
    rows, counts = drawn.unique(return_counts=True)
    assert users[rows].tolist() == [1, 2, 3, 4, 5]
    assert chisquare(counts).pvalue > 1e-3


def test_no_negative_is_faked(target):
    drawn = draw(target, [2, 1, 0], torch.tensor([7, 8, 7]), 4)
    assert drawn.tolist() == [[-1] * 4, [1] * 4, [-1] * 4]


def test_the_seed_decides_the_draws(target):
    first, again, other = (draw(target, SIZES, None, 5, seed=s) for s in (1, 1, 2))
    assert first.equal(again)
    assert not first.equal(other)


def test_plain_draws_follow_the_same_rule():
    users = torch.tensor([7, 8, 7])
    drawn = discriminator.draw_negatives(offsets_of([2, 1, 0]), users, 3, 2, torch.tensor(0))
    assert drawn.tolist() == [[-1, -1], [1, 1], [-1, -1]]
