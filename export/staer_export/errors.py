"""The errors of exporting, and the one way in which invalid settings and files are described."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError


class ExportError(ValueError):
    """A format can't hold the network. The message names the cause and the remedy."""


class BundleError(ValueError):
    """A stored file can't be trusted. The message names the file, the cause and the remedy."""


class IncompleteBundleError(BundleError):
    """A file is missing or short, as it is while a bundle is still being copied."""


class CheckFailed(RuntimeError):
    """The input was sound, but the result is not good enough. A command exits with status 1."""


def explain_invalid(error: ValidationError, prefix: str = "") -> str:
    """A sentence for each problem that pydantic found. `prefix` goes before each field's name."""
    return " ".join(explain_problem(problem, prefix) for problem in error.errors())


def explain_problem(problem: Mapping[str, Any], prefix: str = "") -> str:
    name = prefix + ".".join(part for part in problem["loc"] if isinstance(part, str))
    cause = problem["msg"].removeprefix("Value error, ").removesuffix(".")
    if name == prefix:
        return f"{cause}."
    if problem["type"] == "missing":
        return f"`{name}` is missing."
    if problem["type"] == "extra_forbidden":
        return f"`{name}` is not a setting."
    return f"`{name}` can't be {problem['input']!r}: {cause[0].lower()}{cause[1:]}."
