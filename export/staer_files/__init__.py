"""Files and folders that appear whole or not at all. Every other package writes through these."""

import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def new_file(path: Path, shared: bool = False) -> Iterator[Path]:
    """A hidden path to write to, which then takes the place of `path`.

    Its name is fixed, so that what a killed writer left behind is overwritten and not piled up.
    Where writers may race, as in a cache, `shared` gives each a name of its own.
    """
    writer = f"{os.getpid()}.{threading.get_ident()}" if shared else "partial"
    partial = path.with_name(f".{path.name}.{writer}")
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


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A hidden folder to fill, which then takes the place of `path`."""
    path = path.resolve()
    partial, old = (path.with_name(f".{path.name}.{state}") for state in ("partial", "old"))
    for leftover in (partial, old):
        shutil.rmtree(leftover, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        if path.exists():
            path.rename(old)
        partial.rename(path)
    finally:
        for leftover in (partial, old):
            shutil.rmtree(leftover, ignore_errors=True)
