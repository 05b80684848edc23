"""The import path that the manual gives for the `integer` runtime."""

from ..backends.integer.runtime import IntegerRuntime

__all__ = ["IntegerRuntime"]
