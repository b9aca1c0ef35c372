"""A `Dataset` as tensors, with its held-out events apart."""

import json
import zlib
from dataclasses import fields

import numpy as np
import pandas as pd
import torch

from ..data import Dataset, Lists
from ..data.dataset import EVENT_TABLES
from ..data.ids import Ids
from ..data.protocol import TRAIN, Protocol
from .folder import Tensors

_IDS = ("users", "items", "groups")
# The name under which each field of `Protocol` is saved.
_PROTOCOL = {
    "holdout": "holdout",
    "published": "published",
    "carved_validation": "carved",
    "users_as_groups": "solo",
    "joined_histories": "joined",
    "copies": "copies",
}


def pack(data: Dataset) -> dict[str, Tensors]:
    """The parts "data" and "held-out"."""
    arrays = {"members", "protocol", *EVENT_TABLES}
    text = {f.name: getattr(data, f.name) for f in fields(data) if f.name not in arrays}
    text |= {name: text[name].array.to_pylist() for name in _IDS}
    text |= {saved: getattr(data.protocol, name) for name, saved in _PROTOCOL.items()}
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
    parts = {"data": known, "held-out": held}
    return {
        p: {n: torch.from_numpy(a.copy()) for n, a in part.items()} for p, part in parts.items()
    }


def unpack(parts: dict[str, Tensors]) -> Dataset:
    known, held = ({n: t.numpy() for n, t in parts[p].items()} for p in ("data", "held-out"))
    values = json.loads(known["text"].tobytes())
    values |= {name: Ids(values[name]) for name in _IDS}
    values["members"] = _unpack_lists("members", known)
    values["protocol"] = Protocol(
        negatives=_unpack_lists("negatives", held) if "negatives.items" in held else None,
        **{name: values.pop(saved) for name, saved in _PROTOCOL.items()},
    )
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
    """Changes when anything that training sees does."""
    value = zlib.crc32(json.dumps([getattr(data, n).array.to_pylist() for n in _IDS]).encode())
    tables = [getattr(data, name) for name in EVENT_TABLES]
    for array in (data.members.items, data.members.offsets, *(t[c] for t in tables for c in t)):
        value = zlib.crc32(np.ascontiguousarray(array).data, value)
    return value
