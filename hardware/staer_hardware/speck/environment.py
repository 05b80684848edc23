"""Sinabs pins an older `nir`, so it lies in a folder that only its own process sees."""

import sys
from pathlib import Path

from filelock import FileLock

from staer_datasets.locations import cache_folder
from staer_datasets.progress import log
from staer_files import new_folder

from ..installing import run_uv

# Without their dependencies: they borrow this torch, and `samna` is only for a real chip. Its
# package downloads from another host when it is imported.
PACKAGES = ("sinabs==3.1.3", "nir==1.0.4", "nirtorch==1.0", "pbr")


def cached_folder() -> Path:
    return cache_folder() / "sinabs-3.1.3"


def sinabs_folder() -> Path:
    """For the front of PYTHONPATH. It is filled on first use."""
    if (folder := cached_folder()).is_dir():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if folder.is_dir():  # another process has made it meanwhile
            return folder
        log.info(f"Installing Sinabs in {folder}. This is done once.")
        with new_folder(folder) as partial:
            install = ["pip", "install", "--no-deps", "--python", sys.executable, "--target"]
            arguments = [*install, str(partial), *PACKAGES]
            run_uv(arguments, "Sinabs can't be installed", "Check the network.")
    return folder
