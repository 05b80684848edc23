"""Continual learning for spiking networks, exported and checked on neuromorphic runtimes.

Names are imported on first use, so that a device without torch can import this package.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from staer_datasets import DataError, load_dataset
    from staer_export import BundleError, ExportError, open_bundle
    from staer_hardware import RuntimeFailure

    from .learning.errors import TrainingDiverged
    from .recipe import Recipe
    from .recipe.errors import RecipeError
    from .reports.diagnosis import doctor
    from .reports.inspection import inspect
    from .reports.page import report
    from .runs.bundles import evaluate, fit, load_runtime, predict, stream, verify, watch
    from .runs.errors import RunError
    from .runs.exporting import export
    from .runs.extending import learn
    from .runs.pipeline import demo, train
    from .sweeps.sweep import sweep

__all__ = [
    "BundleError",
    "DataError",
    "ExportError",
    "Recipe",
    "RecipeError",
    "RunError",
    "RuntimeFailure",
    "TrainingDiverged",
    "demo",
    "doctor",
    "evaluate",
    "export",
    "fit",
    "inspect",
    "learn",
    "load_dataset",
    "load_runtime",
    "open_bundle",
    "predict",
    "report",
    "stream",
    "sweep",
    "train",
    "verify",
    "watch",
]

_HOMES = {
    "staer_datasets": ("DataError", "load_dataset"),
    "staer_export": ("BundleError", "ExportError", "open_bundle"),
    "staer_hardware": ("RuntimeFailure",),
    ".runs.bundles": ("evaluate", "fit", "load_runtime", "predict", "stream", "verify", "watch"),
    ".reports.diagnosis": ("doctor",),
    ".recipe.errors": ("RecipeError",),
    ".runs.errors": ("RunError",),
    ".learning.errors": ("TrainingDiverged",),
    ".reports.inspection": ("inspect",),
    ".recipe": ("Recipe",),
    ".reports.page": ("report",),
    ".runs.exporting": ("export",),
    ".runs.extending": ("learn",),
    ".runs.pipeline": ("demo", "train"),
    ".sweeps.sweep": ("sweep",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(home, __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
