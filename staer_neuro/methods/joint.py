"""All tasks at once: the upper bound, and not continual learning."""

from .sgd import Sgd


class Joint(Sgd):
    learns_jointly = True
