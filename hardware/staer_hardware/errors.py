class RuntimeFailure(RuntimeError):
    """A runtime can't run here, or stopped. The message names the cause and the remedy."""
