import pytest
import torch

from daga_fast.ops import history, history_bag

from .helpers import assert_accurate, item_lists, offsets_of


@pytest.mark.parametrize("width", [192, 1, 201])
@pytest.mark.parametrize("deterministic", [False, True])
def test_matches_float64(target, dtype, width, deterministic):
    items, offsets = item_lists([0, 1, 2, 33, 2000], 300)
    rows = torch.tensor([4, 3, -1, 0, 1, 2, 3])
    hiding = {"sources": torch.randint(-1, 3, items.shape), "hidden": torch.arange(7) % 4 - 1}
    options = {"dropout": 0.4, "seed": torch.tensor(5), **hiding}
    floats = [torch.randn(300, width)]
    torch.use_deterministic_algorithms(deterministic)
    try:
        functions = history_bag, history.reference
        assert_accurate(target, dtype, *functions, floats, items, offsets, rows, **options)
    finally:
        torch.use_deterministic_algorithms(False)


def test_a_history_is_a_unit_row_times_the_table():
    table, ids = torch.randn(9, 4), torch.tensor([1, 4, 6, 7])
    got = history_bag(table, ids, offsets_of([4]), torch.tensor([0]))
    torch.testing.assert_close(got[0], table[ids].sum(0) / 2)


def test_hidden_entries_leave_no_trace():
    table, row = torch.randn(9, 4), torch.tensor([0])
    hiding = {"sources": torch.tensor([-1, 5, 2]), "hidden": torch.tensor([5])}
    got = history_bag(table, torch.tensor([1, 4, 6]), offsets_of([3]), row, **hiding)
    torch.testing.assert_close(got, history_bag(table, torch.tensor([1, 6]), offsets_of([2]), row))
