"""Device selection, the cost model that it uses, and the verification of a GPU's results."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
