from ._patcher import (
    load_ipython_extension,
    patch_sklearn,
    unload_ipython_extension,
    unpatch_sklearn,
)

__all__ = ["load_ipython_extension", "patch_sklearn", "unload_ipython_extension", "unpatch_sklearn"]
