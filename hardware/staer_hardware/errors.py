class RuntimeFailure(RuntimeError):
    """A runtime can't run here, or stopped. The message names the cause and the remedy."""


class NonFiniteLogits(RuntimeFailure):
    """NaN or infinity, whose argmax would pass for a prediction."""
