"""A run on disk, and the loop that fills it: learn a task, export it, score it."""
