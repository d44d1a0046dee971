"""Training and prediction of SVMs on validated data.

This package does not import scikit-learn, whose import takes longer than most commands run.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
