"""A model folder: JSON manifests, each naming its safetensors files.

A part's file name holds its checksum, so new parts never overwrite old ones. Replacing the
manifest is the one step that switches from the old model to the new.
"""

import json
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from ..errors import InputError
from .files import replacing

FORMAT = 2
MODEL, CHECKPOINT = "model.json", "checkpoint.json"
REPORT, CURVE = "metrics.json", "training.png"
_PART = re.compile(r"(weights|data|held-out|checkpoint)-[0-9a-f]{8}\.safetensors")
_PARTIAL = re.compile(r"\.(.+\.[0-9a-f]{8}\.partial|tmp\w{6})")  # ours, and safetensors' own

Tensors = dict[str, Tensor]


def _checksum(path: Path) -> str:
    value = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            value = zlib.crc32(block, value)
    return f"{value:08x}"


def _ours(path: Path) -> bool:
    """Whether this is a file that a run, even a killed one, has left."""
    return bool(_PART.fullmatch(path.name) or _PARTIAL.fullmatch(path.name))


def _is_manifest(path: Path) -> bool:
    try:
        return "daga_fast_format" in json.loads(path.read_bytes())
    except (OSError, ValueError, TypeError):
        return False


def claim(folder: Path, overwrite: bool, resume: bool = False) -> None:
    """Makes sure that a model can be written here, and that nothing is lost by it unasked."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, not a folder")
    folder.mkdir(parents=True, exist_ok=True)
    unfinished = _is_manifest(folder / CHECKPOINT)
    if overwrite or (resume and (unfinished or _is_manifest(folder / MODEL))):
        return
    if unfinished:
        raise InputError(f"{folder} holds an unfinished run; pass --resume or --overwrite")
    if _is_manifest(folder / MODEL):
        raise InputError(
            f"{folder} already holds a model; pass --overwrite or choose another folder"
        )
    if not all(map(_ours, folder.iterdir())):
        raise InputError(f"{folder} holds other files; pass --overwrite or choose another folder")


def write_json(path: Path, content: Any) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(content, indent=1), encoding="utf-8")


def write(folder: Path, name: str, content: dict[str, Any], parts: Mapping[str, Tensors]) -> None:
    """Writes the manifest `name` with its parts. A model also ends the run's checkpoint."""
    files = {}
    for part, tensors in parts.items():
        staged = folder / f"{part}-00000000.safetensors"
        with replacing(staged) as partial:
            try:
                safetensors.torch.save_file(
                    {n: t.contiguous() for n, t in tensors.items()}, partial
                )
            except SafetensorError as error:
                raise OSError(None, str(error)) from error
        files[part] = f"{part}-{_checksum(staged)}.safetensors"
        staged.replace(folder / files[part])
    write_json(folder / name, {"daga_fast_format": FORMAT, **content, "files": files})
    if name == MODEL and _is_manifest(folder / CHECKPOINT):
        (folder / CHECKPOINT).unlink()
    for path in folder.iterdir():
        replaced = name == MODEL or path.name.startswith(("checkpoint", "."))
        if _ours(path) and replaced and path.name not in files.values():
            path.unlink()


def read(folder: Path, name: str) -> tuple[dict[str, Any], dict[str, Tensors]]:
    path = folder / name
    if not path.is_file():
        unfinished = (folder / CHECKPOINT).exists()
        cause = (
            "its training did not finish; run train with --resume" if unfinished else f"no {name}"
        )
        raise InputError(f"{folder} holds no model ({cause})")
    try:
        content = json.loads(path.read_bytes())
        newer = content["daga_fast_format"] > FORMAT
        files = {} if newer else dict(content["files"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged, or was not written by daga_fast") from error
    if newer:
        raise InputError(
            f"{folder} has format {content['daga_fast_format']}, from a newer daga_fast than this "
            f"one, which reads format {FORMAT}; upgrade daga_fast"
        )
    parts = {}
    for part, file in files.items():
        if not (_PART.fullmatch(str(file)) and (folder / file).is_file()):
            raise InputError(f"{folder} is damaged: {file} is missing")
        if _checksum(folder / file) not in file:
            raise InputError(f"{folder} is damaged: {file} has changed or is cut short")
        parts[part] = safetensors.torch.load_file(folder / file)
    return content, parts
