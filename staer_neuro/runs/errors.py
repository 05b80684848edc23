class RunError(ValueError):
    """A run folder that can't be used as asked. Nothing in it has been changed."""
