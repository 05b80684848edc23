"""`DataError`, the limits on the size of input, and advice on unsupported file formats."""

from collections.abc import Iterable
from pathlib import Path

MAX_SIDE = 4096
MAX_STEPS = 4096
MAX_CHANNELS = 1024  # of a signal
MAX_UNPACKED_BYTES = 8 << 30
_TO_PICTURES = "Convert them to JPEG or PNG"
_TO_TABLE = "as CSV, with the columns t, x, y and p"
_ADVICE = {
    ".heic .heif .hif": f"HEIC photos are not read. {_TO_PICTURES}, as `heif-convert` does.",
    ".dng .cr2 .cr3 .nef .arw .raf .orf": f"A camera's raw photos are not read. {_TO_PICTURES}.",
    ".jxl .jp2 .exr .psd .svg .dcm": f"Pictures in that format are not read. {_TO_PICTURES}.",
    ".mp4 .mov .avi .mkv .webm": (
        "Videos are not read. Save their frames as PNG, or simulate events from them with v2e."
    ),
    ".m4a .aac .wma .amr .3gp": (
        "Sound in that format is not read. Convert it to WAV or FLAC, as `ffmpeg` does."
    ),
    ".bag .db3 .mcap": (
        f"ROS bags are not read. Save the events of the camera's topic {_TO_TABLE}; the Python "
        "package `rosbags` opens a bag without ROS."
    ),
    ".xlsx .xls .ods .parquet .feather": (
        f"Such tables are not read. Save them {_TO_TABLE}, or one for each channel."
    ),
    ".pt .pth .pkl .pickle": (
        "Pickles are not read, since opening one can run code. Save their arrays as .npy or .npz."
    ),
}


class DataError(ValueError):
    """Data that can't be used. The message names the file, the cause and the remedy."""


def check_unpacked_size(path: Path, size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise DataError(
            f"{path}: unpacks to {size / 2**30:.1f} GiB, and the limit is "
            f"{MAX_UNPACKED_BYTES >> 30} GiB. Split it into smaller files."
        )


def conversion_advice(paths: Iterable[Path]) -> str:
    """Advice on converting those of `paths` that have a known but unsupported format.

    The result is appended to a message, so it starts with a space. It is empty if there is none.
    """
    suffixes = {path.suffix.lower() for path in paths}
    return "".join(f" {why}" for known, why in _ADVICE.items() if suffixes & set(known.split()))


def image_conversion_advice(picture: Path) -> str:
    """Like `conversion_advice`, but also detects a HEIC photo that an app has named as a JPEG."""
    with picture.open("rb") as file:
        is_heic = file.read(12)[4:] in (b"ftypheic", b"ftypheix", b"ftypmif1")
    return conversion_advice([picture.with_suffix(".heic") if is_heic else picture])
