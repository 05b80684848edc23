"""A grid of recipes and seeds, run here or on a Ray cluster."""
