"""The continual learning methods, one to a file, and what a method in another package imports."""

from staer_datasets.settings import Settings

from ..learning.method import Batch, FinishedTask, Method, cross_entropy
from ..recipe import Recipe, RecipeError
from ..recipe.registry import METHODS

__all__ = ["METHODS", "Batch", "FinishedTask", "Method", "Settings", "cross_entropy"]


def method_named(name: str) -> type[Method]:
    if name not in METHODS:
        raise RecipeError(
            f"`method` can't be {name!r}. Choose from {', '.join(METHODS)}, or install the package "
            "that has it."
        )
    method = METHODS[name]
    if not (isinstance(method, type) and issubclass(method, Method)):
        cause = f"{method!r} is not a subclass of `Method`"
    elif method.__abstractmethods__:
        cause = f"it lacks `{min(method.__abstractmethods__)}`"
    elif not isinstance(method.settings, Settings):
        cause = "its `settings` is not an instance of a `Settings` class"
    elif method.settings.model_fields_set and not method.has_own_table():
        cause = "to give a shared table other defaults, it must subclass that table's class"
    elif method.has_own_table() and ("." in name or name in {*Recipe.model_fields, "format"}):
        cause = "a recipe can't have a table of that name for its settings"
    else:
        return method
    raise RecipeError(f"The method `{name}` can't be used: {cause}.")


def table_of(name: str, recipe: Recipe) -> dict[str, object]:
    """Return the method's settings from the recipe, validated and with defaults filled in."""
    method = method_named(name)
    table = recipe.table(name, method.settings if method.has_own_table() else Settings())
    return table.model_dump(mode="json", exclude_none=True)
