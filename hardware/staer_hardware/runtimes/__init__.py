"""One file per runtime. Each is imported only when it is asked for."""

from importlib import import_module

from staer_export import Bundle

from ..errors import RuntimeFailure
from .base import Output, Runtime

__all__ = ["Output", "Runtime", "open_runtime"]

# Each runtime, and the one that it is held to.
REFERENCES = {"onnx": "torch", "integer": "torch", "lava": "integer", "netx": "integer"}
# These take seconds a sample, so they score a stated number and not a whole test set.
SIMULATORS = ("lava", "netx")


def check_runtime_name(name: str) -> None:
    if name not in REFERENCES:
        raise RuntimeFailure(f"No such runtime: {name}. Choose from {', '.join(REFERENCES)}.")


def open_runtime(name: str, bundle: Bundle, threads: int | None = None) -> Runtime:
    check_runtime_name(name)
    return import_module(f".{name}", __name__).from_bundle(bundle, threads)
