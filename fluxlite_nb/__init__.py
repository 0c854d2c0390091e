"""FluxLite: steer a discrete diffusion model by sequential Monte Carlo, with no retraining."""

import lazy_loader

from lattice import __version__ as __version__

# The public names are listed in __init__.pyi, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
