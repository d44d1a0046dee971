"""Support vector machines with scikit-learn's interface and LIBSVM's answers."""

from cusvm_plates import _lazy

__all__, __getattr__, __dir__ = _lazy.exports(
    __name__,
    {
        "._classifiers": "GPUSVC GPUNuSVC",
        "._regressors": "GPUSVR GPUNuSVR",
        "._novelty": "GPUOneClassSVM GPUSVDD",
        "._search": "GPUSVCCV GPUSVRCV",
        "._tree": "ClassTree",
        "._loading": "load",
        "._from_sklearn": "from_sklearn",
    },
)
