"""From a few episodes of a teacher's play to a small policy, on MiniGrid.

Each name of `__init__.pyi` loads its module on first use, so importing the package loads no JAX.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
