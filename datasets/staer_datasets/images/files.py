"""Reading image files, and choosing one size and colour mode for a set of them."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile, ImageOps

from ..errors import DataError, image_conversion_advice
from ..preprocessing import ImageInput
from ..progress import log
from .pixels import WHITE_16, are_flat, image_to_sample, to_8_bit

IMAGE_SUFFIXES = frozenset(
    {".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".pgm", ".ppm", ".pbm", ".pnm"}
    | {".jpg", ".jpeg", ".jpe", ".jfif"}
)


_ORIENTATION_TAG = 0x0112


_DIM_16 = 1 << 12  # a 16-bit image that stays below this has at most 16 grey levels in 8 bits


def preprocessing_for_files(
    paths: list[Path], choose: Callable[[int, int, int], ImageInput]
) -> ImageInput:
    """Choose the commonest size, and colour if any image has it. Only 16-bit images are decoded."""
    sizes: Counter[tuple[int, int]] = Counter()
    colour, brightest, is_deep_colour = False, {}, False
    for path in paths:
        with _opened(path) as image:
            if _has_16_bits(image):
                brightest[path] = _brightest(image)
                is_deep_colour |= not image.mode.startswith("I")
            lies_on_its_side = image.getexif().get(_ORIENTATION_TAG, 1) > 4
            sizes[image.size[::-1] if lies_on_its_side else image.size] += 1
            colour |= image.mode == "P" or Image.getmodebase(image.mode) != "L"
    preprocessing = choose(*sizes.most_common(1)[0][0], 3 if colour else 1)
    if not brightest or (top := max(brightest.values())) >= _DIM_16:
        return preprocessing
    if is_deep_colour:  # Pillow keeps only the upper 8 bits of 16-bit colour
        raise DataError(
            f"{next(iter(brightest))}: has 16 bits a pixel, but no such image of the set passes "
            f"{top} of {WHITE_16}, so they would be nearly black. Save them "
            "with 8 bits, or scaled to all 16."
        )
    white = next(white for white in (255, 1023, 4095) if top <= white)
    log.info(f"The 16-bit images reach {top}, so {white} is read as white.")
    return preprocessing.model_copy(update={"white": white})


def read_image(path: Path, preprocessing: ImageInput) -> np.ndarray:
    with _opened(path) as stored:
        # A phone's JPEG may carry a preview as a second page.
        pages = 1 if stored.format == "MPO" else getattr(stored, "n_frames", 1)
        white = preprocessing.white if stored.mode.startswith("I") else None
        is_dim = not white and _has_16_bits(stored) and _brightest(stored) < _DIM_16
        image = to_8_bit(str(path), ImageOps.exif_transpose(stored), white)
    sample = image_to_sample(image, preprocessing)
    if is_dim:
        log.warning(f"{path}: uses 12 or fewer of its 16 bits, and is read as nearly black.")
    elif min(image.size) == 1 < min(preprocessing.height, preprocessing.width):
        log.warning(f"{path}: is one line of pixels, {image.width}×{image.height}.")
    elif are_flat(sample[None])[0]:
        log.warning(f"{path}: is read as one flat colour, with no picture in it.")
    elif pages > 1:
        log.warning(f"{path}: holds {pages} pictures, and only the first is read.")
    return sample


def _has_16_bits(image: ImageFile.ImageFile) -> bool:
    """Pillow reports 16-bit colour as 8-bit. Only the raw mode in `image.tile` shows the depth."""
    return image.mode.startswith("I") or bool(re.search(";16[BLN]", str(image.tile)))


def _brightest(image: Image.Image) -> int:
    if image.mode.startswith("I"):
        return int(np.asarray(image).max())
    return int(np.asarray(image.convert("RGB")).max()) << 8 | 255


@contextmanager
def _opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    try:
        with Image.open(path) as image:
            yield image
    except DataError:
        raise
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        is_unknown = isinstance(error, Image.UnidentifiedImageError)
        remedy = (is_unknown and image_conversion_advice(path)) or " Replace it or remove it."
        raise DataError(f"{path}: can't be read as an image ({error}).{remedy}") from error
