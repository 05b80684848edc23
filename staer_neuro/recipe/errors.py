class RecipeError(ValueError):
    """Settings that can't be used. The message names the key, the cause and the remedy."""
