class TrainingDiverged(ArithmeticError):
    """The loss or the weights are no longer finite. The last checkpoint is intact."""
