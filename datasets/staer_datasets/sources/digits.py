"""The 8×8 digits of Alpaydin and Kaynak (1998), which scikit-learn ships."""

import numpy as np

from ..dataset import Dataset
from .arrays import Labelled, from_arrays
from .request import Request


def digit_images() -> Labelled:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return np.rint(digits.images * (255 / 16)).astype(np.uint8), digits.target


def load(request: Request) -> Dataset:
    return from_arrays(request, digit_images(), None)
