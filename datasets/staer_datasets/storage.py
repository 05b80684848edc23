"""The folders for cached files and data sets, and downloading into them.

pooch is imported inside functions, because most commands never download anything.
"""

import itertools
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from staer_files import new_file

from .errors import DataError
from .progress import track

_BLOCK = 1 << 20
_HEADERS = {"User-Agent": "staer-neuro", "Accept-Encoding": "identity"}


def cache_folder() -> Path:
    return Path(os.environ.get("STAER_CACHE") or user_cache_path("staer-neuro"))


def data_folder() -> Path:
    return Path(os.environ.get("STAER_DATA") or cache_folder() / "data")


def download(url: str, target: Path, layout: str, md5: str | None = None) -> None:
    """Download `url` to `target` atomically. `layout` names the files to provide if that fails."""
    import pooch

    target.parent.mkdir(parents=True, exist_ok=True)
    bar, statuses = _Bar(f"Downloading {target.name}"), []

    def answered(answer: Any, **_: Any) -> None:
        statuses.append(answer.status_code)
        answer.raw.headers.discard("Content-Encoding")  # otherwise a .gz file may be saved unpacked

    hooks = {"response": answered}
    fetch = pooch.HTTPDownloader(bar, _BLOCK, timeout=30, headers=_HEADERS, hooks=hooks)
    try:
        # `pooch.retrieve` is not used because it creates files that only their owner can read.
        with new_file(target, shared=True) as partial:
            fetch(url, partial, None)
            if not partial.stat().st_size:
                raise ConnectionError(f"the server answered {statuses[-1]} with no bytes")
            if md5 and not has_md5(partial, md5):
                raise ConnectionError("what came is not the published file")
    except OSError as error:
        raise DataError(
            f"{url}: can't be downloaded ({_cause(error)}). Put {layout} in {target.parent}, or "
            "give the path of a folder that holds them."
        ) from error
    finally:
        bar.close()


def has_md5(path: Path, md5: str) -> bool:
    import pooch

    return pooch.file_hash(path, "md5") == md5


def _cause(error: BaseException) -> BaseException:
    """The root cause, such as a refused connection, without the HTTP library's wrappers."""
    while earlier := error.__cause__ or error.__context__:
        error = earlier
    return error


class _Bar:
    """Adapts this package's progress bar to the methods of tqdm that pooch calls."""

    total = 0

    def __init__(self, description: str) -> None:
        self._description = description
        self._blocks: Iterator[int] | None = None

    def update(self, _: int) -> None:
        blocks = math.ceil(self.total / _BLOCK)
        self._blocks = self._blocks or track(itertools.count(), self._description, blocks)
        next(self._blocks)

    def reset(self) -> None:
        pass

    def close(self) -> None:
        self._blocks = None  # dropping the generator closes it, which removes the bar
