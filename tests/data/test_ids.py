import pickle
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from daga_fast import InputError
from daga_fast.data import DataOptions, load
from daga_fast.data.bookings import hashed
from daga_fast.data.ids import Ids, id_list, text
from daga_fast.data.io import Texts, read_table

from ..support import frame

UUID = uuid.UUID("f81d4fae-7dec-11d0-a765-00a0c91e6bf6")
SAME = [
    [1516, 1516.0, "1516", " 1516.0", "1,516", "1\u00a0516", np.float32(1516), Decimal("1516.0")],
    [7, np.int8(7), torch.tensor(7), torch.tensor(7.0), pa.scalar(7), b"7", "\uff17"],
    ["Jos\u00e9", "Jose\u0301", "\ufeffJos\u00e9", "Jos\u00e9".encode()],
    [UUID, str(UUID), str(UUID).upper(), UUID.bytes],
]


@pytest.mark.parametrize("forms", SAME)
def test_every_form_of_an_id_finds_it_from_a_table_and_from_a_request(forms):
    for stored in forms:
        ids = Ids.of_columns([read_table([{"user": stored}], ()).ids("user")])
        assert [ids.lookup[text(form)] for form in forms] == [0] * len(forms)
    mixed = pd.DataFrame({"user": pd.Series(forms * 20, dtype=object)})
    assert len(Ids.of_columns([read_table(mixed, ()).ids("user")])) == 1


def test_ids_that_only_look_alike_stay_apart():
    names = ["7", "007", "7.5", "7.50", "ada", "Ada", "NA", "1e3", "1000", "07.0", "x\u00b2", "x2"]
    assert len(Ids.of_columns([Texts.of(names)])) == len(names)


@pytest.mark.parametrize(
    "given",
    [
        np.array([5.0, 10.0]),
        torch.tensor([5, 10]),
        pd.Series([5, 10], index=[3, 4], dtype="Int64"),
        pa.chunked_array([[5], [10]]),
        iter(("5", 10)),
    ],
)
def test_lists_of_ids(given):
    assert id_list(given) == ["5", "10"]


@pytest.mark.parametrize(
    "given", [[2.0**60], torch.tensor([2.0**25]), [[1, 2]], pd.DataFrame({"item": [1]})]
)
def test_what_is_no_list_of_ids_is_refused(given):
    with pytest.raises(InputError):
        id_list(given)


def test_a_folder_with_two_spellings_of_one_id_keeps_both():
    ids = Ids(["516", "516.0", "7.0", "Jose\u0301", ""])
    asked = ["516", "516.0", "7", "7.0", "Jos\u00e9", "8", ""]
    assert ids.codes(Texts.of(asked)).tolist() == [0, 1, 2, 2, 3, -1, -1]


def test_ids_grow_in_place():
    ids = Ids(["a", "1.0"])
    before = ids.array
    assert [ids.add(str(number)) for number in range(100)] == [2, 1, *range(3, 101)]
    assert (
        ids.array.to_pylist()
        == ids.names.tolist()
        == pickle.loads(pickle.dumps(ids)).names.tolist()
    )
    assert (len(ids), len(before), ids.lookup["99"]) == (101, 2, 100)


def test_bookings_match_the_hashes_of_format_1():
    spelled = ["B-1", "516.0", str(UUID).upper()]
    saved = pd.util.hash_array(np.array(spelled, object)).view(np.int64).tolist()
    assert hashed(Texts.of([*spelled, ""]), known=set(saved)).tolist() == [*saved, 0]
    assert len(set(hashed(Texts.of(["516", "516.0"])))) == 1


def test_a_placeholder_booking_makes_no_visit_a_repeat():
    visits = frame("group item booking", "g x N/A", "g x N/A", "g x 7", "g x 7.0")
    assert len(load({"group_items": visits}, DataOptions(copies="none")).group_items) == 3
