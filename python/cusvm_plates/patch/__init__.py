"""Patches scikit-learn's SVMs to fit and predict with this package's engine."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
