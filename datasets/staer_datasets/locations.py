"""Where downloads and derived files are kept."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    return Path(os.environ.get("STAER_CACHE") or user_cache_path("staer-neuro"))


def data_folder() -> Path:
    return Path(os.environ.get("STAER_DATA") or cache_folder() / "data")
