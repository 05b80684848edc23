class DataError(ValueError):
    """Data that can't be used. The message names the file, the cause and the remedy."""
