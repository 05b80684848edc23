"""Writes files and folders atomically, so that a reader sees them whole or not at all."""

import ctypes
import errno
import os
import shutil
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from filelock import FileLock

__all__ = [
    "locked",
    "new_file",
    "new_folder",
    "recover",
    "recover_in",
    "remove_folder",
    "write_file",
]


_AT_FDCWD, _RENAME_EXCHANGE = -100, 2  # Linux's constants for renameat2
# The suffix of a folder that is being replaced. Readers restore such folders, so it must be unique.
_OLD = "staer-old"


@contextmanager
def new_file(path: Path, shared: bool = False) -> Iterator[Path]:
    """Yield a hidden path to write to, which then replaces `path`.

    Writers lock and reuse one hidden name, so the leftovers of killed writers don't pile up. With
    `shared`, as in a cache, each writer has a name of its own and none waits.
    """
    partial = beside(path, f"{os.getpid()}.{threading.get_ident()}" if shared else "partial")
    path.parent.stat()  # raises for a mistyped folder, which the lock would otherwise create
    with nullcontext() if shared else locked(partial):
        try:
            yield partial
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_file(path: Path, *parts: bytes | memoryview, cached: bool = False) -> None:
    """Write atomically and flush to disk. A `cached` file skips the lock and the flush."""
    try:
        with new_file(path, shared=cached) as partial, partial.open("wb") as file:
            file.writelines(parts)
            if not cached:
                file.flush()
                os.fsync(file.fileno())
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a hidden folder to fill, which then replaces `path`. Writers wait for each other."""
    with _changing(path := path.resolve()) as partial:
        partial.mkdir()
        yield partial
        if not path.exists():
            partial.rename(path)
        elif not _exchange(partial, path):
            path.rename(beside(path, _OLD))
            partial.rename(path)


def remove_folder(path: Path) -> None:
    """Rename the folder before deleting it, so that no reader sees it half deleted."""
    with _changing(path) as partial, suppress(FileNotFoundError):
        path.rename(partial)


def recover(path: Path) -> None:
    """Put back a folder whose writer was killed between two renames. Readers call this first."""
    if not path.exists() and beside(path := path.resolve(), _OLD).is_dir():
        with locked(path):
            _settle(path)


def recover_in(folder: Path) -> None:
    for old in folder.glob(f".?*.{_OLD}"):
        recover(folder / old.stem.removeprefix("."))


@contextmanager
def _changing(path: Path) -> Iterator[Path]:
    """Lock `path` and yield an unused hidden name. Anything left under that name is removed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with locked(path):
        _settle(path)
        try:
            yield beside(path, "partial")
        finally:
            _settle(path)


def _settle(path: Path) -> None:
    """Finish or undo a replacement. An old folder is renamed before deletion, so it is whole."""
    partial, old = beside(path, "partial"), beside(path, _OLD)
    if old.is_dir() and not path.exists():
        old.rename(path)
    shutil.rmtree(partial, ignore_errors=True)
    if old.is_dir():
        old.rename(partial)
        shutil.rmtree(partial, ignore_errors=True)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two names atomically. Return False if the system or the file system can't."""
    libc = ctypes.CDLL(None, use_errno=True) if sys.platform == "linux" else None
    if (renameat2 := getattr(libc, "renameat2", None)) is None:
        return False
    if renameat2(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0:
        return True
    if (number := ctypes.get_errno()) in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
        return False
    raise OSError(number, os.strerror(number), str(second))


class _Held(threading.local):
    def __init__(self) -> None:
        self.paths: set[Path] = set()


_held = _Held()


def beside(path: Path, state: str) -> Path:
    return path.with_name(f".{path.name}.{state}")


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait until no other thread or process writes `path`. The holder may lock it again."""
    path = path.resolve()
    if path in _held.paths:
        yield
        return
    with FileLock(file := beside(path, "lock")):
        try:
            _held.paths.add(path)
            yield
        finally:
            _held.paths.discard(path)
            # A waiter that then locks the removed file sees that, and starts again. Windows
            # refuses to remove an open file, and there filelock does it.
            with suppress(OSError):
                file.unlink()
