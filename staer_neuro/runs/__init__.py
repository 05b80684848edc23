"""A run's folder, and the steps that `training.py` takes to plan, save, export and score it."""
