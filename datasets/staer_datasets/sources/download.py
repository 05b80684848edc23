"""Fetching a published data set, once."""

import http.client
import os
import urllib.request
from pathlib import Path

from ..errors import DataError
from ..progress import track

_BLOCK = 1 << 20


def download(url: str, target: Path, layout: str) -> None:
    """`target` appears whole or not at all. `layout` tells how to provide it by hand."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        with urllib.request.urlopen(url, timeout=30) as response, partial.open("wb") as file:
            size = response.length or 0
            blocks = iter(lambda: response.read(_BLOCK), b"")
            file.writelines(track(blocks, f"Downloading {target.name}", -(-size // _BLOCK)))
            if file.tell() < size:
                raise ConnectionError("the connection closed early")
        partial.replace(target)
    except (OSError, http.client.HTTPException) as error:
        raise DataError(
            f"{url}: can't be downloaded ({error}). Put {layout} in {target.parent}, or give "
            "the path of a folder that holds them."
        ) from error
    finally:
        partial.unlink(missing_ok=True)
