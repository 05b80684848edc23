"""Image files and arrays to samples."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from .errors import DataError
from .preparation import DEFAULT_MAX_SIDE, ImageInput
from .settings import DataSettings

SUFFIXES = frozenset(
    {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm", ".pbm"}
)
_ORIENTATION_TAG = 0x0112


def choose_preparation(width: int, height: int, channels: int, given: DataSettings) -> ImageInput:
    shrink = min(1.0, DEFAULT_MAX_SIDE / max(width, height))
    width, height = given.image_size or (
        max(1, round(width * shrink)),
        max(1, round(height * shrink)),
    )
    return ImageInput(channels=given.channels or channels, height=height, width=width)


def survey(paths: list[Path], settings: DataSettings) -> ImageInput:
    """The commonest size, in colour if any image is. Only headers are read."""
    sizes: Counter[tuple[int, int]] = Counter()
    colour = False
    for path in paths:
        with _opened(path) as image:
            lies_on_its_side = image.getexif().get(_ORIENTATION_TAG, 1) > 4
            sizes[image.size[::-1] if lies_on_its_side else image.size] += 1
            colour |= image.mode == "P" or Image.getmodebase(image.mode) != "L"
    return choose_preparation(*sizes.most_common(1)[0][0], 3 if colour else 1, settings)


def read_image(path: Path, preparation: ImageInput) -> np.ndarray:
    with _opened(path) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8, not scale them
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if image.has_transparency_data:  # as a viewer shows it, on white
            white = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(white, image.convert("RGBA"))
        return _to_sample(image, preparation)


def conform(images: np.ndarray, preparation: ImageInput) -> np.ndarray:
    """uint8 `[N, C, H, W]` to samples of the prepared size and colour."""
    if images.shape[1:] == preparation.sample_shape[1:]:
        return images[:, None]
    samples = np.empty((len(images), *preparation.sample_shape), np.uint8)
    for sample, pixels in zip(samples, images, strict=True):
        image = Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))
        sample[:] = _to_sample(image, preparation)
    return samples


def _to_sample(image: Image.Image, preparation: ImageInput) -> np.ndarray:
    image = image.convert("L" if preparation.channels == 1 else "RGB")
    image = image.resize((preparation.width, preparation.height), Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)[None]


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise DataError(
            f"{path}: can't be read as an image ({error}). Replace it or remove it."
        ) from error
