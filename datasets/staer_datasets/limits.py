"""Input past these limits is refused before it is decoded."""

from pathlib import Path

from .errors import DataError

MAX_SIDE = 4096
MAX_STEPS = 4096
MAX_UNPACKED_BYTES = 8 << 30


def check_unpacked_size(path: Path, size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise DataError(
            f"{path}: unpacks to {size / 2**30:.1f} GiB, and the limit is "
            f"{MAX_UNPACKED_BYTES >> 30} GiB. Split it into smaller files."
        )
