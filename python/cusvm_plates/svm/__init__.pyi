from ._base import BaseSVM
from ._callable_kernel import index_rows, is_block_dependent
from ._classifiers import GPUSVC, GPUNuSVC
from ._constraints import (
    N_JOBS_CONSTRAINT,
    ParameterConstraints,
    available_if,
    integer_interval,
    real_interval,
    string_options,
)
from ._conversion import from_sklearn, to_sklearn
from ._linear import GPULinearSVC, GPULinearSVR
from ._loading import from_archive, load
from ._novelty import GPUSVDD, GPUOneClassSVM
from ._regressors import GPUSVR, GPUNuSVR
from ._scikit_learn import (
    SklearnSVM,
    archive_from_attributes,
    matches_model,
    model_from_sklearn,
    to_libsvm_attributes,
)
from ._typing import KernelLike, MatrixLike
from ._validation import require_finite, validate_sample_weight

__all__ = [
    "GPUSVC",
    "GPUSVDD",
    "GPUSVR",
    "N_JOBS_CONSTRAINT",
    "BaseSVM",
    "GPULinearSVC",
    "GPULinearSVR",
    "GPUNuSVC",
    "GPUNuSVR",
    "GPUOneClassSVM",
    "KernelLike",
    "MatrixLike",
    "ParameterConstraints",
    "SklearnSVM",
    "archive_from_attributes",
    "available_if",
    "from_archive",
    "from_sklearn",
    "index_rows",
    "integer_interval",
    "is_block_dependent",
    "load",
    "matches_model",
    "model_from_sklearn",
    "real_interval",
    "require_finite",
    "string_options",
    "to_libsvm_attributes",
    "to_sklearn",
    "validate_sample_weight",
]
