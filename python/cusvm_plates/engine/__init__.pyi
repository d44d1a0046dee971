from ._cross_validation import Fold, Split, train_folds
from ._inputs import DEFAULT_C, PARAMETER_NAMES, InputMatrix, Parameters, SVMType, TrainingData
from ._matrix_utils import (
    MAX_BATCH_VALUES,
    apply_in_batches,
    canonicalize_csr,
    count_rows,
    drop_empty_columns,
    is_sparse,
    to_dense,
    to_float,
)
from ._model import Model, model_from_archive, model_from_state, model_to_state
from ._model_data import ClassInfo, FitReport
from ._multiclass import MULTICLASS_STRATEGIES, OneVsOne
from ._native import (
    CPU,
    HISTOGRAM_KERNELS,
    KERNEL_NAMES,
    KERNELS_WITHOUT_GAMMA,
    MAGNITUDE_KERNELS,
    NON_LIBSVM_KERNELS,
    FeatureMatrix,
    Kernel,
)
from ._probability import apply_sigmoids
from ._serialization import (
    ESTIMATOR_NAMES,
    add_labels,
    add_vectors,
    model_to_archive,
    to_json_value,
)
from ._training import train
from ._tree import ClassTree
from .callable_kernel import LazyKernelMatrix
from .devices import Device, GPUError, choose_device, get_cpu_device, is_worth_gpu, run_on_device
from .linear import LinearParameters, train_linear
from .out_of_core import DatasetStats, Partition, PartitionedData, train_out_of_core

__all__ = [
    "CPU",
    "DEFAULT_C",
    "ESTIMATOR_NAMES",
    "HISTOGRAM_KERNELS",
    "KERNELS_WITHOUT_GAMMA",
    "KERNEL_NAMES",
    "MAGNITUDE_KERNELS",
    "MAX_BATCH_VALUES",
    "MULTICLASS_STRATEGIES",
    "NON_LIBSVM_KERNELS",
    "PARAMETER_NAMES",
    "ClassInfo",
    "ClassTree",
    "DatasetStats",
    "Device",
    "FeatureMatrix",
    "FitReport",
    "Fold",
    "GPUError",
    "InputMatrix",
    "Kernel",
    "LazyKernelMatrix",
    "LinearParameters",
    "Model",
    "OneVsOne",
    "Parameters",
    "Partition",
    "PartitionedData",
    "SVMType",
    "Split",
    "TrainingData",
    "add_labels",
    "add_vectors",
    "apply_in_batches",
    "apply_sigmoids",
    "canonicalize_csr",
    "choose_device",
    "count_rows",
    "drop_empty_columns",
    "get_cpu_device",
    "is_sparse",
    "is_worth_gpu",
    "model_from_archive",
    "model_from_state",
    "model_to_archive",
    "model_to_state",
    "run_on_device",
    "to_dense",
    "to_float",
    "to_json_value",
    "train",
    "train_folds",
    "train_linear",
    "train_out_of_core",
]
