"""What `network` and `init` name: something built in, a file, a folder, or a module in Python."""

import os
from pathlib import Path
from typing import Any

BUILT_IN_NETWORKS = ("resnet19", "resnet18", "convnet", "speck", "transformer")
FRESH_INITS = ("identity", "plain")
WORDS = {"network": BUILT_IN_NETWORKS, "init": FRESH_INITS}
CHOICES = {
    "network": f"{', '.join(BUILT_IN_NETWORKS)}, MODEL.nir or FILE.py:FUNCTION",
    "init": f"{', '.join(FRESH_INITS)}, or the folder of a run or a bundle",
}
IN_PYTHON = "python:"  # before the name of a module or a function that was passed as it is


def as_text(place: Any) -> Any:
    """A path stays one, even where it is spelt like a word."""
    if not isinstance(place, os.PathLike):
        return place
    return os.fspath(place) if Path(place).parent != Path() else _marked(os.fspath(place))


def name_in_python(module: Any) -> str:
    return IN_PYTHON + getattr(module, "__name__", type(module).__name__)


def short_name(key: str, place: str) -> str:
    """As runs and bundles record it: the same from any working directory."""
    if place in WORDS[key]:
        return place
    return _marked(Path(os.path.normpath(Path(place).absolute())).name)


def located(settings: dict[str, Any], file: Path) -> dict[str, Any]:
    """Settings from a file, whose paths start in its folder.

    A run's own recipe never points out of the run, where it stands for the stored network.
    """
    is_stored = file.name == "recipe.toml" and file.with_name("run.json").exists()

    def path_of(key: str, place: str) -> Path:
        if is_stored:
            return file.parent / short_name(key, place)
        return Path(place) if place.startswith("~") else file.parent / place

    return settings | {
        key: as_text(path_of(key, place))
        for key, words in WORDS.items()
        if isinstance(place := settings.get(key), str)
        and place not in words
        and (key == "init" or is_a_place(place))
    }


def is_a_place(network: str) -> bool:
    return any(mark in network for mark in ".:/")


def is_module(network: str) -> bool:
    return ".py:" in network or short_name("network", network).startswith(IN_PYTHON)


def file_of(place: str) -> Path:
    """Without the name of a function."""
    file = place.rpartition(":")[0] if ".py:" in place else place
    return Path(os.path.expanduser(file))  # noqa: PTH111 (pathlib's raises for an unknown user)


def _marked(name: str) -> str:
    return name if is_a_place(name) else f"./{name}"
