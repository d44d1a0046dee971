"""The interior-point fallback for problems on which SMO converges slowly."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
