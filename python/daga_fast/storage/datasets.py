"""A `Dataset` as tensors, with its held-out events apart."""

import json
import zlib
from dataclasses import fields, replace

import numpy as np
import pandas as pd
import torch

from ..data import Dataset, Lists
from ..data.dataset import EVENT_TABLES
from ..data.ids import Ids
from ..data.protocol import TRAIN, Protocol
from ..data.tombstones import Removed
from .folder import Tensors
from .migrations import current_fields

_IDS = ("users", "items", "groups")


def pack(data: Dataset) -> dict[str, Tensors]:
    """The parts "data" and "held-out". The tombstones are left to the manifest."""
    return {
        part: {name: torch.from_numpy(array.copy()) for name, array in arrays.items()}
        for part, arrays in _arrays(data).items()
    }


def _arrays(data: Dataset) -> dict[str, dict[str, np.ndarray]]:
    apart = {"members", "protocol", "removed", *EVENT_TABLES}
    text = {f.name: getattr(data, f.name) for f in fields(data) if f.name not in apart}
    text |= {name: text[name].array.to_pylist() for name in _IDS}
    text["protocol"] = {
        f.name: getattr(data.protocol, f.name) for f in fields(Protocol) if f.name != "negatives"
    }
    text["reduced_groups"] = sorted(data.removed.reduced_groups)
    text["columns"] = {name: list(getattr(data, name).columns) for name in EVENT_TABLES}
    known = {"text": np.frombuffer(json.dumps(text).encode(), np.uint8)}
    held: dict[str, np.ndarray] = {}
    known |= _pack_lists("members", data.members)
    if data.protocol.negatives is not None:
        held |= _pack_lists("negatives", data.protocol.negatives)
    for name in EVENT_TABLES:
        table = getattr(data, name)
        out = table["split"].to_numpy() > TRAIN
        held[f"{name}.rows"] = np.flatnonzero(out)
        for column in table.columns:
            values = table[column].to_numpy()
            known[f"{name}.{column}"], held[f"{name}.{column}"] = values[~out], values[out]
    return {"data": known, "held-out": held}


def unpack(parts: dict[str, Tensors], saved_format: int) -> Dataset:
    known, held = ({n: t.numpy() for n, t in parts[p].items()} for p in ("data", "held-out"))
    values = current_fields(saved_format, json.loads(known["text"].tobytes()))
    values |= {name: Ids(values[name]) for name in _IDS}
    values["members"] = _unpack_lists("members", known)
    negatives = _unpack_lists("negatives", held) if "negatives.items" in held else None
    values["protocol"] = Protocol(negatives=negatives, **values["protocol"])
    values["removed"] = Removed().with_reduced_groups(values.pop("reduced_groups"))
    for name, columns in values.pop("columns").items():
        rows = held[f"{name}.rows"]
        before = rows - np.arange(len(rows))  # the rows go back where they stood
        keys = {column: f"{name}.{column}" for column in columns}
        values[name] = pd.DataFrame(
            {c: np.insert(known[k], before, held[k]) for c, k in keys.items()}
        )
    return Dataset(**values)


def _pack_lists(name: str, lists: Lists) -> dict[str, np.ndarray]:
    return {f"{name}.items": lists.items, f"{name}.offsets": lists.offsets}


def _unpack_lists(name: str, part: dict[str, np.ndarray]) -> Lists:
    return Lists(part[f"{name}.items"].copy(), part[f"{name}.offsets"].copy())


def fingerprint(data: Dataset) -> int:
    """Changes with all that a folder would hold of the data, but the notes, which name files."""
    value = 0
    for arrays in _arrays(replace(data, notes=[])).values():
        for array in arrays.values():
            value = zlib.crc32(np.ascontiguousarray(array).data, value)
    return value
