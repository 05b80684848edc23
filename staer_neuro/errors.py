class RecipeError(ValueError):
    """Settings that can't be used. The message names the key, the cause and the remedy."""


class RunError(ValueError):
    """A run folder that can't be used as asked. Nothing in it has been changed."""


class TrainingDiverged(ArithmeticError):
    """The loss or the weights are no longer finite. The last checkpoint is intact."""
