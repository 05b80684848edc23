"""Files and folders that appear whole or not at all. Every other package writes through these."""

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


@contextmanager
def new_file(path: Path, shared: bool = False) -> Iterator[Path]:
    """A hidden path to write to, which then takes the place of `path`.

    Writers take turns at one name, so that what a killed one left is overwritten and not piled up.
    Where none should wait, as in a cache, `shared` gives each a name of its own.
    """
    partial = beside(path, f"{os.getpid()}.{threading.get_ident()}" if shared else "partial")
    path.parent.stat()  # or the lock would create a folder that was mistyped
    with nullcontext() if shared else locked(partial):
        try:
            yield partial
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_file(path: Path, *parts: bytes | memoryview, cached: bool = False) -> None:
    """Through to the disk, unless it is `cached`: one of many, which anyone may make again."""
    try:
        with new_file(path, shared=cached) as partial, partial.open("wb") as file:
            file.writelines(parts)
            if not cached:
                file.flush()
                os.fsync(file.fileno())
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


_AT_FDCWD, _RENAME_EXCHANGE = -100, 2  # Linux's
_OLD = "staer-old"  # a name that no other program gives its folders, as readers move ours back


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A hidden folder to fill, which then takes the place of `path`. Writers wait their turn."""
    with _changing(path := path.resolve()) as partial:
        partial.mkdir()
        yield partial
        if not path.exists():
            partial.rename(path)
        elif not _exchange(partial, path):
            path.rename(beside(path, _OLD))
            partial.rename(path)


def remove_folder(path: Path) -> None:
    """It is whole until it is gone."""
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
    """The lock, and a free hidden name. Whatever is left under that name is removed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with locked(path):
        _settle(path)
        try:
            yield beside(path, "partial")
        finally:
            _settle(path)


def _settle(path: Path) -> None:
    """The old folder is always whole, since it gets another name before it is removed."""
    partial, old = beside(path, "partial"), beside(path, _OLD)
    if old.is_dir() and not path.exists():
        old.rename(path)
    shutil.rmtree(partial, ignore_errors=True)
    if old.is_dir():
        old.rename(partial)
        shutil.rmtree(partial, ignore_errors=True)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two names in one step. False where the system or the file system can't."""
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
