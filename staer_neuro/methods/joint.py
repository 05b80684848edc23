"""Joint training on all tasks at once: the upper bound for continual learning."""

from .sgd import Sgd


class Joint(Sgd):
    learns_jointly = True
