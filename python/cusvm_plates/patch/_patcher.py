"""Enables and disables the patch.

A module is patched only after the program has imported it, and the engine is imported by the first
call that needs it, so the patch adds almost no start-up time.
"""

import functools
import inspect
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

import wrapt

from cusvm_plates.patch import _call_log, _delegation, _workers

SUPPORTED_SKLEARN_VERSIONS = ["1.9", "1.10"]  # releases whose private methods are known
_FIT_PARAMETERS = ["self", "X", "y", "sample_weight", "solver_type", "kernel", "random_seed"]
# The class name and parameters of each method that calls LIBSVM. Each has a _dense_ and a _sparse_
# variant. Everything else, from the parameters to the attributes' signs, remains scikit-learn's.
LIBSVM_METHODS = {
    "fit": ("BaseLibSVM", _FIT_PARAMETERS),
    "predict": ("BaseLibSVM", ["self", "X"]),
    "decision_function": ("BaseLibSVM", ["self", "X"]),
    "predict_proba": ("BaseSVC", ["self", "X"]),
}
# The parameters of `train_wrap`, the one function through which scikit-learn trains with LIBLINEAR.
LIBLINEAR_PARAMETERS = [
    *("X", "Y", "is_sparse", "solver_type", "eps", "bias", "C", "class_weight"),
    *("max_iter", "random_seed", "epsilon", "sample_weight"),
]


class Replacement(NamedTuple):
    """Replaces `owner.name` by a call of `handler(original, device, *args, **kwargs)`."""

    owner: object  # a class or a module
    name: str
    handler: Callable[..., Any]


_active_device: str | None = None  # None while the patch is disabled
_originals: dict[tuple[object, str], Callable[..., Any]] = {}
_pending_modules: set[str] = set()  # modules with a post-import hook that has not run yet
_has_warned = False


def patch_sklearn(*, device: str = "auto", summary: bool = False) -> None:
    """Make all the estimators of `sklearn.svm` use this package's engine.

    The classes are not replaced, so the patch also applies to earlier imports, and their pickles
    load without cusvm_plates. Worker processes of joblib and multiprocessing are patched too. The
    logger "cusvm_plates.patch" reports each call and its device, or why it was left to
    scikit-learn.

    Parameters
    ----------
    device : {"auto", "cpu", "cuda", "cuda:N"}, default="auto"
        Device for training and prediction, as in `GPUSVC`.
    summary : bool, default=False
        Whether to print a table of the calls and their devices to standard error at exit.

    Examples
    --------
    >>> from sklearn.svm import SVC
    >>> from cusvm_plates import patch_sklearn, unpatch_sklearn
    >>> patch_sklearn()
    >>> SVC().fit([[0], [1]], [3, 4]).predict([[0.9]])
    array([4])
    >>> unpatch_sklearn()
    """
    if str(device).partition(":")[0] != "cuda" and device not in ("auto", "cpu"):
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N'; got {device!r}.")
    if summary:
        _call_log.enable_exit_summary()
    set_patch_state(device)


def unpatch_sklearn() -> None:
    """Make scikit-learn use LIBSVM and LIBLINEAR again. Fitted models remain usable."""
    set_patch_state(None)


def load_ipython_extension(shell: object) -> None:
    """Enable the patch. IPython calls this for `%load_ext cusvm_plates`."""
    patch_sklearn(device=_active_device or "auto")


def unload_ipython_extension(shell: object) -> None:
    """Disable the patch. IPython calls this for `%unload_ext cusvm_plates`."""
    unpatch_sklearn()


def set_patch_state(device: str | None) -> None:
    """Enable the patch for `device`, or disable it if `device` is None."""
    global _active_device
    _active_device = device
    if device is None:
        while _originals:
            (owner, name), original = _originals.popitem()
            setattr(owner, name, original)
        return
    for module_name in REPLACEMENT_FACTORIES.keys() - _pending_modules:
        _pending_modules.add(module_name)
        wrapt.register_post_import_hook(_patch_module, module_name)


def set_worker_patch_state(device: str | None) -> str | None:
    """Call `set_patch_state` in a worker process, and return the previous device."""
    global _has_warned
    _has_warned = True  # The main process has already warned about an unsupported scikit-learn.
    previous_device = _active_device
    set_patch_state(device)
    return previous_device


def _patch_module(module: ModuleType) -> None:
    _pending_modules.discard(module.__name__)
    if _active_device is None:
        return
    for owner, name, handler in REPLACEMENT_FACTORIES[module.__name__](module):
        if (owner, name) not in _originals:
            original = _originals[owner, name] = vars(owner)[name]
            setattr(owner, name, _wrap_function(original, handler))


def _wrap_function(original: Callable[..., Any], handler: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        device = _active_device
        if device is None:  # The caller kept a reference to the wrapper after unpatching.
            return original(*args, **kwargs)
        return handler(original, device, *args, **kwargs)

    return wrapper


def _call_engine(
    method: str, original: Callable[..., Any], device: str, *args: Any, **kwargs: Any
) -> Any:
    """Call the function `method` of _methods, unless _delegation leaves the call to `original`."""
    if delegation := _delegation.find_delegation(method, device, *args, **kwargs):
        return delegation.run(original, *args, **kwargs)
    from cusvm_plates.patch import _methods

    return getattr(_methods, method)(device, *args, **kwargs)


def _get_sklearn_replacements(module: ModuleType) -> Iterator[Replacement]:
    """Yield the replacements of the native calls, or warn once if scikit-learn is unsupported."""
    global _has_warned
    version = sys.modules["sklearn"].__version__
    targets = [
        (getattr(module, class_name, None), f"_{variant}_{method}", method, parameter_names)
        for method, (class_name, parameter_names) in LIBSVM_METHODS.items()
        for variant in ("dense", "sparse")
    ]
    liblinear = sys.modules.get("sklearn.svm._liblinear")
    targets.append((liblinear, "train_wrap", "fit_linear", LIBLINEAR_PARAMETERS))
    is_supported = ".".join(version.split(".")[:2]) in SUPPORTED_SKLEARN_VERSIONS
    if is_supported and all(
        _get_parameter_names(owner, name) == expected for owner, name, _, expected in targets
    ):
        for owner, name, method, _ in targets:
            yield Replacement(owner, name, functools.partial(_call_engine, method))
        from cusvm_plates.patch._predict_validation import validate_for_predict  # imports NumPy

        yield Replacement(module.BaseLibSVM, "_validate_for_predict", validate_for_predict)
    elif not _has_warned:
        _has_warned = True
        warnings.warn(
            f"cusvm_plates cannot patch scikit-learn {version}, so its SVMs are unchanged. "
            f"The supported versions are {', '.join(SUPPORTED_SKLEARN_VERSIONS)}. GPUSVC and the "
            "other estimators of cusvm_plates do not need the patch.",
            RuntimeWarning,
            stacklevel=1,
        )


def _get_parameter_names(owner: object, name: str) -> list[str] | None:
    method = getattr(owner, "__dict__", {}).get(name)
    return list(inspect.signature(method).parameters) if callable(method) else None


def _get_joblib_replacements(module: ModuleType) -> Iterator[Replacement]:
    handler = functools.partial(_workers.reduce_batch, set_worker_patch_state)
    yield Replacement(module.BatchedCalls, "__reduce__", handler)


def _get_multiprocessing_replacements(module: ModuleType) -> Iterator[Replacement]:
    handler = functools.partial(_workers.get_preparation_data, set_worker_patch_state)
    yield Replacement(module, "get_preparation_data", handler)


REPLACEMENT_FACTORIES: dict[str, Callable[[ModuleType], Iterable[Replacement]]] = {
    "sklearn.svm._base": _get_sklearn_replacements,
    "joblib.parallel": _get_joblib_replacements,
    "multiprocessing.spawn": _get_multiprocessing_replacements,
}
