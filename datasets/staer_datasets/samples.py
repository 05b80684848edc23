"""One file to the samples that a trained model takes."""

from pathlib import Path

import numpy as np

from .errors import DataError
from .images import read_image
from .preparation import ImageInput, Preparation


def read_samples(path: Path, preparation: Preparation) -> np.ndarray:
    """uint8 `[N, F, C, H, W]`, prepared exactly as the training data was."""
    if not path.is_file():
        raise DataError(f"{path}: no such file.")
    if isinstance(preparation, ImageInput):
        return read_image(path, preparation)[None]
    raise DataError(f"{path}: this model takes event frames, not images.")
