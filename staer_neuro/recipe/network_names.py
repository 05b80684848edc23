"""The values of the settings `network` and `init`: built-in names, paths and Python modules."""

import os
from pathlib import Path
from typing import Any

BUILT_IN_NETWORKS = ("resnet19", "resnet18", "convnet", "vgg", "speck", "transformer", "temporal")
FRESH_INITS = ("identity", "plain")
BUILT_IN_NAMES = {"network": BUILT_IN_NETWORKS, "init": FRESH_INITS}
CHOICES = {
    "network": f"{', '.join(BUILT_IN_NETWORKS)}, MODEL.nir, MODEL.onnx, timm:NAME or "
    "FILE.py:FUNCTION",
    "init": f"{', '.join(FRESH_INITS)}, or the folder of a run or a bundle",
}
IN_PYTHON = "python:"  # prefixes the name of a module or function that was passed in Python
TIMM = "timm:"  # prefixes the name of a pretrained model, or the folder that holds one


def as_text(place: Any) -> Any:
    """Turn a path into text that can't be mistaken for a built-in name, such as `./convnet`."""
    if not isinstance(place, os.PathLike):
        return place
    return os.fspath(place) if Path(place).parent != Path() else _marked(os.fspath(place))


def name_in_python(module: Any) -> str:
    return IN_PYTHON + getattr(module, "__name__", type(module).__name__)


def short_name(key: str, place: str) -> str:
    """The name that runs and bundles record, which is the same from any working directory."""
    if place in BUILT_IN_NAMES[key]:
        return place
    prefix = TIMM if key == "network" and is_timm(place) else ""
    path = Path(os.path.normpath(Path(place.removeprefix(prefix)).absolute()))
    return _marked(prefix + path.name)


def located(settings: dict[str, Any], file: Path) -> dict[str, Any]:
    """Make the paths in `settings` start from the folder of the `file` that they were read from.

    In a run's own recipe.toml, a path always points into the run, and means the stored network.
    """
    is_stored = file.name == "recipe.toml" and file.with_name("run.json").exists()

    def path_of(key: str, place: str) -> Path | str:
        if is_stored:
            return file.parent / short_name(key, place)
        if key == "network" and is_timm(place):
            folder = file.parent / file_of(place)
            return f"{TIMM}{folder}" if folder.is_dir() else place
        return Path(place) if place.startswith("~") else file.parent / place

    return settings | {
        key: as_text(path_of(key, place))
        for key, words in BUILT_IN_NAMES.items()
        if isinstance(place := settings.get(key), str)
        and place not in words
        and (key == "init" or is_path(place))
    }


def is_path(network: str) -> bool:
    return any(mark in network for mark in ".:/")


def is_module(network: str) -> bool:
    return ".py:" in network or short_name("network", network).startswith(IN_PYTHON)


def is_timm(network: str) -> bool:
    return network.startswith(TIMM)


def is_onnx(network: str) -> bool:
    return network.lower().endswith(".onnx")


def file_of(place: str) -> Path:
    """The path in a value of `network` or `init`, without any `timm:` or `:FUNCTION` around it."""
    file = place.rpartition(":")[0] if ".py:" in place else place.removeprefix(TIMM)
    return Path(os.path.expanduser(file))  # noqa: PTH111 (pathlib's raises for an unknown user)


def _marked(name: str) -> str:
    return name if is_path(name) else f"./{name}"
