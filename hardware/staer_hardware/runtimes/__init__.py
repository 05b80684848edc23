"""One file per runtime. A target's record says which one runs it."""

from staer_export import Bundle

from .base import Output, Runtime

__all__ = ["Output", "Runtime", "open_runtime"]


def open_runtime(name: str, bundle: Bundle, threads: int | None = None) -> Runtime:
    from .. import targets  # late, since the registry imports this package

    return targets.open_runtime(name, bundle, threads)
