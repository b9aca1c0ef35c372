"""A model folder: JSON manifests, each naming its safetensors files.

A part's file name holds its checksum, so new parts never overwrite old ones. Replacing the
manifest is the one step that switches from the old model to the new. Writers take turns under a
lock. Readers take none and need no right to write: they start again if the manifest has changed.
"""

import json
import re
import shutil
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import safetensors.torch
from filelock import FileLock
from safetensors import SafetensorError
from torch import Tensor

from ..errors import InputError
from .files import PRIVATE_FILE, PRIVATE_FOLDER, copy_access, errors_naming, sync

FORMAT = 2
MODEL, CHECKPOINT = "model.json", "checkpoint.json"
REPORT, CURVE, EVENTS, LOCK = "metrics.json", "training.png", "events.sqlite", ".daga-fast.lock"
_STAGING = ".daga-fast.partial"  # a folder for files that are not whole yet
_PART = re.compile(r"(weights|data|held-out|checkpoint)-([0-9a-f]{8})\.safetensors")
# What a killed run of format 1 may have left.
_OLD_PARTIAL = re.compile(
    r"\.(model\.json|checkpoint\.json|metrics\.json|training\.png|[a-z-]+-0{8}\.safetensors)"
    r"\.[0-9a-f]{8}\.partial|(weights|data|held-out|checkpoint)-0{8}\.safetensors"
)

Tensors = dict[str, Tensor]
Manifest = dict[str, Any]


def manifest(folder: Path, name: str) -> Manifest:
    """Empty if it is missing, damaged or someone else's."""
    try:
        content = json.loads((folder / name).read_bytes())
        return content if content["daga_fast_format"] and dict(content["files"]) else {}
    except (FileNotFoundError, IsADirectoryError, ValueError, TypeError, KeyError):
        return {}


def stamp(folder: Path, name: str) -> tuple[int, int, int] | None:
    """Changes whenever the manifest is written."""
    try:
        status = (folder / name).stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def claim(folder: Path, overwrite: bool, resume: bool = False) -> None:
    """Makes sure that a model can be written here, and that nothing is lost by it unasked."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, not a folder")
    if not folder.exists():
        folder.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
        sync(folder.parent)
    unfinished, finished = manifest(folder, CHECKPOINT), manifest(folder, MODEL)
    if not (overwrite or resume):
        if unfinished:
            raise InputError(f"{folder} holds an unfinished run; pass --resume or --overwrite")
        if finished:
            raise InputError(
                f"{folder} already holds a model; pass --overwrite or choose another folder"
            )
    if finished or unfinished:
        return
    files = list(folder.iterdir())
    others = [path.name for path in files if path.name != LOCK and not _is_leftover(path)]
    if others and not overwrite:
        raise InputError(f"{folder} holds other files; pass --overwrite or choose another folder")
    damaged_model = any(_PART.fullmatch(path.name) and _is_leftover(path) for path in files)
    if not damaged_model and (taken := {MODEL, CHECKPOINT, REPORT, CURVE}.intersection(others)):
        raise InputError(
            f"{folder / min(taken)} was not written by daga_fast; move it or choose another folder"
        )


@contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[None]:
    """Keeps other writers out, be they threads or processes. A thread may nest it, and a killed
    process lets go. Without `wait`, raises TimeoutError if it is taken."""
    create(folder / LOCK)
    lock = FileLock(folder.resolve() / LOCK, is_singleton=True)
    with lock.acquire(poll_interval=0.005, blocking=wait):
        yield


def create(path: Path) -> None:
    """An empty file with the model's permissions, unless it exists."""
    with suppress(FileExistsError):
        path.touch(PRIVATE_FILE, exist_ok=False)
        copy_access(path.with_name(MODEL), path)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, under the lock, that then takes the place of the folder's file."""
    with _staging(path.parent) as staging, errors_naming(path):
        yield staging / path.name
        _publish(staging / path.name, path, replaced=path)


def write_json(path: Path, content: Any) -> None:
    with replacing(path) as partial:
        partial.write_text(json.dumps(content, indent=1), encoding="utf-8")


def write(folder: Path, name: str, content: Manifest, parts: Mapping[str, Tensors]) -> Manifest:
    """Writes the manifest `name` with its parts, under the lock. The files that it `replaces`
    stay until `delete_replaced` or `sweep`."""
    before, files = manifest(folder, name).get("files", {}), {}
    with _staging(folder) as staging, errors_naming(folder):
        for part, tensors in parts.items():
            try:
                contiguous = {key: tensor.contiguous() for key, tensor in tensors.items()}
                safetensors.torch.save_file(contiguous, staging / part)
            except SafetensorError as error:
                raise OSError(None, str(error)) from error
            files[part] = f"{part}-{_checksum(staging / part)}.safetensors"
        for part, file in files.items():
            _publish(staging / part, folder / file, replaced=folder / str(before.get(part, name)))
    sync(folder)
    replaced = sorted(set(map(str, before.values())) - set(files.values()))
    content = {"daga_fast_format": FORMAT, **content, "files": files, "replaces": replaced}
    write_json(folder / name, content)
    sync(folder)
    return content


def end_run(folder: Path) -> None:
    """Drops the checkpoint, under the lock. `sweep` then deletes its part."""
    if manifest(folder, CHECKPOINT):
        (folder / CHECKPOINT).unlink()


def is_swept(folder: Path, content: Manifest) -> bool:
    """False between the writing of this manifest and the end of `sweep`."""
    return not any((folder / file).exists() for file in _replaced(content))


def delete_replaced(folder: Path, content: Manifest) -> None:
    for file in _replaced(content):
        (folder / file).unlink(missing_ok=True)


def sweep(folder: Path) -> None:
    """Deletes those of our files that no manifest names, under the lock."""
    manifests = [manifest(folder, name) for name in (MODEL, CHECKPOINT)]
    used = {file for content in manifests for file in content.get("files", {}).values()}
    replaced = {file for content in manifests for file in _replaced(content)}
    unused = [path for path in folder.iterdir() if path.name not in used]
    # The replaced parts go last, as they tell `is_swept` that a kill cut this short.
    for path in sorted(unused, key=lambda path: path.name in replaced):
        if path.name == _STAGING:
            shutil.rmtree(path)
        elif path.name in replaced or _is_leftover(path):
            path.unlink()
    sync(folder)


def steadily[T](folder: Path, name: str, reading: Callable[[], T]) -> T:
    """`reading()`, again if it failed because a writer replaced the manifest meanwhile."""
    while True:
        before = stamp(folder, name)
        try:
            return reading()
        except (InputError, OSError, RuntimeError):
            if stamp(folder, name) == before:
                raise


def read(folder: Path, name: str) -> tuple[Manifest, dict[str, Tensors]]:
    return steadily(folder, name, lambda: _read(folder, name))


def require(folder: Path, name: str) -> None:
    if not (folder / name).is_file():
        unfinished = (folder / CHECKPOINT).exists()
        cause = (
            "its training did not finish; run train with --resume" if unfinished else f"no {name}"
        )
        raise InputError(f"{folder} holds no model ({cause})")


def _read(folder: Path, name: str) -> tuple[Manifest, dict[str, Tensors]]:
    require(folder, name)
    try:
        content = json.loads((folder / name).read_bytes())
        newer = content["daga_fast_format"] > FORMAT
        files = {} if newer else dict(content["files"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder / name} is damaged, or was not written by daga_fast") from error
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


@contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    staging = folder / _STAGING
    shutil.rmtree(staging, ignore_errors=True)  # a killed writer's
    staging.mkdir(PRIVATE_FOLDER)
    try:
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _publish(staged: Path, path: Path, *, replaced: Path) -> None:
    """With the permissions of the file that it replaces, or the model's, or else private."""
    if not (copy_access(replaced, staged) or copy_access(path.with_name(MODEL), staged)):
        staged.chmod(PRIVATE_FILE)
    sync(staged)
    staged.replace(path)


def _replaced(content: Manifest) -> list[str]:
    return [file for file in content.get("replaces", []) if _PART.fullmatch(file)]


def _is_leftover(path: Path) -> bool:
    """Whether a run, even a killed one, wrote this. A part is known by its checksum, since
    data-20240101.safetensors may well be the user's."""
    if path.name == _STAGING or _OLD_PARTIAL.fullmatch(path.name):
        return True
    part = _PART.fullmatch(path.name)
    try:
        return part is not None and _checksum(path) == part[2]
    except FileNotFoundError:  # another writer has swept it
        return True


def _checksum(path: Path) -> str:
    value = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            value = zlib.crc32(block, value)
    return f"{value:08x}"
