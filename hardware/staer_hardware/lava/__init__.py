"""Lava needs Python 3.10 and numpy 1, so it runs as a worker in an environment of its own."""
