"""Creates estimators from saved models."""

from cusvm_plates.engine import PARAMETER_NAMES, SVMType, model_from_archive
from cusvm_plates.files import Archive, FileLike, open_archive
from cusvm_plates.svm._base import BaseSVM
from cusvm_plates.svm._classifiers import GPUSVC, GPUNuSVC
from cusvm_plates.svm._linear import LINEAR_CLASSES
from cusvm_plates.svm._linear_base import BaseLinearSVM
from cusvm_plates.svm._novelty import GPUSVDD, GPUOneClassSVM
from cusvm_plates.svm._regressors import GPUSVR, GPUNuSVR

ESTIMATOR_CLASSES: dict[SVMType, type[BaseSVM]] = {
    estimator_class._svm_type: estimator_class
    for estimator_class in (GPUSVC, GPUNuSVC, GPUSVR, GPUNuSVR, GPUOneClassSVM, GPUSVDD)
}


def load(path: FileLike) -> BaseSVM | BaseLinearSVM:
    """Load a model that `save` wrote. Loading executes no code from the file, and needs no GPU.

    Parameters
    ----------
    path : str, path-like or binary file object
        Model file. A file object is read from its position to its end, and is left open.

    Returns
    -------
    estimator : estimator
        Fitted estimator of the class that was saved.
    """
    with open_archive(path, "svm") as archive:
        for linear_class in LINEAR_CLASSES:
            if archive.header.get("estimator") == linear_class.__name__:
                return linear_class.from_archive(archive)
        return from_archive(archive)


def from_archive(archive: Archive) -> BaseSVM:
    """Create a fitted estimator from the result of `BaseSVM.to_archive`."""
    model = model_from_archive(archive)
    svm_type = model.parameters.svm_type
    parameters = {name: getattr(model.parameters, name) for name in PARAMETER_NAMES[svm_type]}
    estimator = ESTIMATOR_CLASSES[svm_type](**parameters)
    estimator._validate_params()
    return estimator.copy_with_model(model)
