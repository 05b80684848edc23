"""Fetching a published data set, once."""

import hashlib
import http.client
import os
import urllib.request
from pathlib import Path

from ..errors import DataError
from ..progress import track

_BLOCK = 1 << 20


def download(url: str, target: Path, layout: str, md5: str | None = None) -> None:
    """`target` appears whole or not at all. `layout` tells how to provide it by hand."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.{os.getpid()}")
    request = urllib.request.Request(url, headers={"User-Agent": "staer-neuro"})
    try:
        with urllib.request.urlopen(request, timeout=30) as response, partial.open("wb") as file:
            size = response.length or 0
            blocks = iter(lambda: response.read(_BLOCK), b"")
            file.writelines(track(blocks, f"Downloading {target.name}", -(-size // _BLOCK)))
            if file.tell() < size:
                raise ConnectionError("the connection closed early")
            if not file.tell():
                raise ConnectionError(f"the server answered {response.status} with no bytes")
        if md5 and md5_of(partial) != md5:
            raise ConnectionError("what came is not the published file")
        partial.replace(target)
    except (OSError, http.client.HTTPException) as error:
        raise DataError(
            f"{url}: can't be downloaded ({error}). Put {layout} in {target.parent}, or give "
            "the path of a folder that holds them."
        ) from error
    finally:
        partial.unlink(missing_ok=True)


def md5_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
