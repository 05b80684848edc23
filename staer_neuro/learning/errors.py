"""The error that training raises. It has its own file so that importing it needs no torch."""


class TrainingDiverged(ArithmeticError):
    """The loss or the weights are no longer finite. The last checkpoint is intact."""
