"""As `bundle_names`, for the packages that read data. Opening a bundle needn't wait for them."""

from staer_datasets import DataError, load_dataset
from staer_hardware import RuntimeFailure

__all__ = ["DataError", "RuntimeFailure", "load_dataset"]
