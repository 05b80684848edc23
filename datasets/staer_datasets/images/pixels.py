"""Converting pixels of any depth, colour mode and size to 8-bit samples."""

import numpy as np
from PIL import Image

from ..errors import DataError
from ..frames import MAX_COUNT
from ..preprocessing import DEFAULT_MAX_SIDE, ImageInput
from ..progress import log
from ..settings import DataSettings

# A transparent image whose content is at least this bright gets a black background.
_WHITE_INK = 224
# Floats up to this are on a scale of 0 to 1, since resampling overshoots a little.
_FLOAT_WHITE = 1.1
WHITE_16 = (1 << 16) - 1


def choose_image_preprocessing(
    width: int, height: int, channels: int, given: DataSettings
) -> ImageInput:
    shrink = min(1.0, DEFAULT_MAX_SIDE / max(width, height))
    width, height = given.image_size or (
        max(1, round(width * shrink)),
        max(1, round(height * shrink)),
    )
    return ImageInput(channels=given.channels or channels, height=height, width=width)


def is_strip(width: int, height: int) -> bool:
    """Whether a shape is too narrow for a picture, like 6 sensor channels by 100 readings.

    The limit grows with the short side, so that an image of a line of text still counts as one.
    """
    short, long = sorted((width, height))
    return long > short * min(max(2, short / 4), 8)


def to_8_bit(name: str, image: Image.Image, white: int | None = None) -> Image.Image:
    """Convert to 8-bit grey or RGB, and put transparent images on a plain background."""
    if image.mode.startswith(("I", "F")):  # Pillow would clip these to 8 bits, not scale them
        return Image.fromarray(_scaled(name, np.asarray(image), white))
    if image.has_transparency_data:
        image = image.convert("RGBA")
        pixels = np.asarray(image)
        ink = pixels[pixels[..., 3] == pixels[..., 3].max(), :3]
        paper = "black" if ink.min() >= _WHITE_INK else "white"
        image = Image.alpha_composite(Image.new("RGBA", image.size, paper), image)
    return image if image.mode == "L" else image.convert("RGB")


def are_flat(samples: np.ndarray) -> np.ndarray:
    """For each sample of `[N, 1, C, H, W]`, whether all its pixels have the same colour."""
    return (samples.min(axis=(3, 4)) == samples.max(axis=(3, 4))).all(axis=(1, 2))


def resize_images(images: np.ndarray, preprocessing: ImageInput) -> np.ndarray:
    """Convert uint8 images `[N, C, H, W]` to samples of the model's size and colour mode."""
    if images.shape[1:] == preprocessing.sample_shape[1:]:
        return images[:, None]
    samples = np.empty((len(images), *preprocessing.sample_shape), np.uint8)
    for sample, pixels in zip(samples, images, strict=True):
        image = Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))
        sample[:] = image_to_sample(to_8_bit("", image), preprocessing)
    return samples


def _scaled(name: str, pixels: np.ndarray, white: int | None) -> np.ndarray:
    are_floats, low, high = pixels.dtype.kind == "f", pixels.min(), pixels.max()
    # Written this way to catch NaN too.
    if not (low >= 0 and high <= (MAX_COUNT if are_floats else WHITE_16)):
        raise DataError(
            f"{name}: its pixels run from {low:g} to {high:g}. Save it with 8 or 16 bits, or as "
            "floats from 0 to 1."
        )
    if white:
        if high > white:
            log.warning(f"{name}: reaches {high}, and all past {white} is white, as in training.")
        return np.rint(np.minimum(pixels, white) * (MAX_COUNT / white)).astype(np.uint8)
    if not are_floats:
        return (pixels >> 8).astype(np.uint8)
    if high <= _FLOAT_WHITE:
        return np.rint(np.minimum(pixels, 1) * MAX_COUNT).astype(np.uint8)
    if high < 16:
        log.warning(f"{name}: its floats reach {high:g}, and are read as nearly black, of 255.")
    return pixels.astype(np.uint8)


def image_to_sample(image: Image.Image, preprocessing: ImageInput) -> np.ndarray:
    image = image.convert("L" if preprocessing.channels == 1 else "RGB")
    image = image.resize((preprocessing.width, preprocessing.height), Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)[None]


def channels_first(name: str, arrays: list[np.ndarray]) -> list[np.ndarray]:
    shape = arrays[0].shape
    if len(shape) == 3:
        return [array[:, None] for array in arrays]
    if shape[3] in (1, 3) or (shape[3] == 4 and shape[1] > 4):  # a fourth channel is alpha
        return [array.transpose(0, 3, 1, 2) for array in arrays]
    if shape[1] not in (1, 3):
        raise DataError(
            f"{name}: images of shape {shape[1:]} have neither 1 nor 3 channels. "
            "Event frames need a time axis: [N, F, C, H, W]."
        )
    return arrays
