"""Load a user's module from `FILE.py:FUNCTION`, and report errors at the user's own line."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType

from torch import nn

from staer_export.graph import Shape

from ...recipe import RecipeError
from .recorder import seeded
from .tape import failure, foreign_refusal

_MODULE = "staer_user_network"


def module_from(spec: str, input_shape: Shape, seed: int) -> nn.Module:
    file, _, name = spec.rpartition(":")
    if not file or not name.isidentifier():
        raise RecipeError(f"{spec}: names no function. Write it as FILE.py:FUNCTION.")
    path = Path(file).expanduser()
    try:
        source = path.read_bytes()
    except OSError as error:
        raise RecipeError(f"{file}: {error.strerror}. Check the path in `network`.") from None

    with _importable(path) as namespace, seeded(seed), redirect_stdout(sys.stderr):
        with _blamed(file, "Correct the file, so that Python can import it."):
            exec(compile(source, file, "exec", dont_inherit=True), namespace)
        if not callable(function := namespace.get(name)):
            own = [k for k, v in namespace.items() if getattr(v, "__module__", None) == _MODULE]
            remedy = f"Name one of: {', '.join(own)}" if own else f"Add `def {name}(shape):`"
            raise RecipeError(f"{file}: has no function `{name}`. {remedy}.")
        line = getattr(getattr(function, "__code__", None), "co_firstlineno", None)
        place = f"{file}:{line}" if line else file
        duty = f"`{name}` must take the input's shape, here {input_shape}, and return a module."
        with _blamed(place, duty):
            module = function(input_shape)
    if not isinstance(module, nn.Module):
        cause = f"returned {type(module).__name__}, not an nn.Module. {duty}"
        raise RecipeError(f"{place}: {foreign_refusal(module) or cause}")
    return module


@contextmanager
def _blamed(place: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        line, cause = failure(error)
        raise RecipeError(f"{line or place}: {cause}. {remedy}") from error


@contextmanager
def _importable(path: Path) -> Iterator[dict]:
    """Yield a namespace for the file. Its folder is importable, and gets no `__pycache__`."""
    module = ModuleType(_MODULE)
    module.__file__, folder = str(path), path.resolve().parent
    known, before = set(sys.modules), (sys.path[:], sys.argv, sys.dont_write_bytecode)
    sys.path.insert(0, str(folder))
    sys.modules[_MODULE], sys.argv, sys.dont_write_bytecode = module, [str(path)], True
    try:
        yield vars(module)
    finally:
        sys.path[:], sys.argv, sys.dont_write_bytecode = before
        # Forget the folder's modules, since another network's folder may use the same names.
        for name in set(sys.modules) - known:
            top = name.partition(".")[0]
            if top == _MODULE or (folder / f"{top}.py").exists() or _holds(folder / top, name):
                del sys.modules[name]


def _holds(package: Path, name: str) -> bool:
    file = vars(sys.modules[name]).get("__file__") if package.is_dir() else None
    return file is not None and Path(file).is_relative_to(package)
