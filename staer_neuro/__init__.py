"""Continual learning for spiking networks, exported and checked on neuromorphic runtimes.

`__init__.pyi` lists the public names, for this module and for type checkers alike. Each is
imported on first use, so that a device without torch can import this package.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
