"""Continual learning for spiking networks, exported and checked on neuromorphic runtimes.

The public functions are defined in `api.py`. `__init__.pyi` lists every public name, for this
module and for type checkers. Each is imported on first use, so that importing the package is quick.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
