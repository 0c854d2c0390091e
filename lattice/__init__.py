"""Lattice spin models: graphs, reference samples, exact results and observables."""

import lazy_loader

__version__ = "0.2.0.dev0"  # of fluxlite-nb, which this package is part of

# The public names are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
