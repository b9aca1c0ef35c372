"""Writing a file whole or not at all."""

import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

PRIVATE_FILE, PRIVATE_FOLDER = 0o600, 0o700


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to. It takes the place of `path`, and its permissions, if the block ends
    without an error."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with errors_naming(path):
            partial.touch()
            copy_access(path, partial)
            mode = partial.stat().st_mode
            yield partial
            partial.chmod(mode)  # some writers make a private file of their own
            sync(partial)
            partial.replace(path)
            sync(path.parent)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def errors_naming(path: Path) -> Iterator[None]:
    """Makes an OSError name the path that the user knows, not a temporary one."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


def sync(path: Path) -> None:
    """Waits until a file's bytes, or a folder's list of names, are on the disk."""
    is_folder = path.is_dir()
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError:
        if not is_folder:  # some file systems cannot sync a folder
            raise


def copy_access(source: Path, target: Path) -> bool:
    """Gives `target` the mode of `source`, and its owner and group as far as we may. False if
    there is no `source`."""
    try:
        status = source.stat()
    except FileNotFoundError:
        return False
    for owner in (status.st_uid, -1):
        with suppress(PermissionError):
            os.chown(target, owner, status.st_gid)
            break
    target.chmod(stat.S_IMODE(status.st_mode))
    return True


def spreadsheet_safe(table: pa.Table) -> pa.Table:
    """With a quote mark before any text that a spreadsheet would run as a formula."""

    def escaped(cells: pa.Array) -> pa.Array:
        if not (pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)):
            return cells
        return pc.replace_substring_regex(cells, r"^([=+\-@\t\r])", r"'\1", max_replacements=1)

    names = escaped(pa.array(table.column_names)).to_pylist()
    return pa.table([escaped(cells) for cells in table.columns], names=names)
