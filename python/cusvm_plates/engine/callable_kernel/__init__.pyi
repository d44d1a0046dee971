from ._cache import CallableKernelCache, materialize_if_cheaper
from ._lazy_matrix import LazyKernelMatrix

__all__ = ["CallableKernelCache", "LazyKernelMatrix", "materialize_if_cheaper"]
