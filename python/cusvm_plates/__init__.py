"""Fast, exact kernel SVMs on CUDA and CPUs, and a number-plate reader built on them."""

import lazy_loader

from cusvm_plates import _pickle_compat

__version__ = "0.1.0"
# Every package loads a module when one of its names is first used, so that commands start quickly.
# Its __init__.pyi lists the names.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
_pickle_compat.register_moved_modules()
