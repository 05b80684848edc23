"""Loads images, event recordings and signals as labelled samples, and groups them into tasks."""

from .dataset import Dataset, Split
from .errors import DataError
from .load import load_dataset
from .settings import DataSettings

__all__ = ["DataError", "DataSettings", "Dataset", "Split", "load_dataset"]
