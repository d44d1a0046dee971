"""Converts a model to and from the format in docs/formats.md. Reading validates every field."""

import numpy as np
import scipy.sparse as sp

from cusvm_plates.engine._inputs import PARAMETER_NAMES, Parameters, SVMType
from cusvm_plates.engine._matrix_utils import is_sparse
from cusvm_plates.engine._model_data import ClassInfo, FitReport, ModelData
from cusvm_plates.engine._multiclass import MULTICLASS_STRATEGIES, MultiLabel
from cusvm_plates.engine._native import (
    KERNEL_NAMES,
    MAGNITUDE_KERNELS,
    NORMALIZED_KERNELS,
    FeatureMatrix,
    Kernel,
)
from cusvm_plates.engine._tree import is_valid_tree
from cusvm_plates.files import Archive

ESTIMATOR_NAMES = {
    SVMType.C_SVC: "GPUSVC",
    SVMType.NU_SVC: "GPUNuSVC",
    SVMType.ONE_CLASS: "GPUOneClassSVM",
    SVMType.EPSILON_SVR: "GPUSVR",
    SVMType.NU_SVR: "GPUNuSVR",
    SVMType.SVDD: "GPUSVDD",
}
# The lowest format version that can store each of these features.
TREE_MARGIN_VERSION = 2
MAGNITUDE_KERNELS_VERSION = 2
NORMALIZED_KERNELS_VERSION = 3
MULTI_OUTPUT_VERSION = 3


def model_to_archive(model: ModelData) -> Archive:
    parameters, report = model.parameters, model.report
    names = PARAMETER_NAMES[parameters.svm_type]
    header = {
        "estimator": ESTIMATOR_NAMES[parameters.svm_type],
        "parameters": {name: to_json_value(getattr(parameters, name)) for name in names},
        **dict(zip(("kernel", "gamma", "coef0", "degree"), model.kernel, strict=True)),
        "multiclass": model.strategy.name if model.classes else None,
        "device": report.device,
        "fit_status": int(not report.converged),
        "optimality_gap": report.gap,
        "radius": model.radius,
    }
    arrays = {
        "shape_fit": np.array(model.shape),
        "support": model.support,
        "n_support": model.support_counts,
        "dual_coef": model.sign * model.dual_coef_matrix,
        "intercept": model.sign * model.intercept,
        "n_iter": report.step_counts,
    }
    archive = Archive(header, arrays)
    add_vectors(archive, model.vectors, model.feature_names)
    if model.classes:
        add_labels(archive, model.labels)
        header["tree_margin"] = model.strategy.margin
        if model.classes.has_sparse_labels:
            header["sparse_labels"] = True
        arrays |= {"class_weight": model.classes.weights, "children": model.strategy.children}
        arrays["prob_a"], arrays["prob_b"] = model.classes.sigmoids
        archive.version = TREE_MARGIN_VERSION if model.strategy.margin else 1
    if model.kernel.name in MAGNITUDE_KERNELS:
        archive.version = MAGNITUDE_KERNELS_VERSION
    if model.kernel.name in NORMALIZED_KERNELS:
        archive.version = NORMALIZED_KERNELS_VERSION
    if model.is_multi_output:
        archive.version = MULTI_OUTPUT_VERSION
    return archive


def add_vectors(archive: Archive, vectors: FeatureMatrix, feature_names: np.ndarray | None) -> None:
    if is_sparse(vectors):
        archive.header["sparse"] = "array" if isinstance(vectors, sp.sparray) else "matrix"
        archive.arrays.update(values=vectors.data, indices=vectors.indices, indptr=vectors.indptr)
    else:
        archive.arrays["support_vectors"] = vectors
    if feature_names is not None:
        archive.arrays["feature_names"] = feature_names.astype(str)


def add_labels(archive: Archive, labels: np.ndarray) -> None:
    archive.header["object_classes"] = has_objects = labels.dtype.kind in "OT"
    archive.arrays["classes"] = np.array(labels.tolist()) if has_objects else labels


def to_json_value(value: object) -> object:
    """Convert a parameter. A dict becomes a list of pairs, because its keys may not be strings."""
    if isinstance(value, dict):
        return [[to_json_value(key), to_json_value(item)] for key, item in value.items()]
    if isinstance(value, np.random.RandomState):
        return None
    return value.item() if isinstance(value, np.generic) else value


def read_model[ModelType: ModelData](archive: Archive, model_type: type[ModelType]) -> ModelType:
    """Create a `model_type` from `archive`. Raises ValueError if a field or array is invalid."""
    parameters, kernel = _read_parameters(archive), _read_kernel(archive)
    row_count, column_count = archive.get_array("shape_fit", "i", 2).tolist()
    if (
        row_count < 1
        or not 0 < column_count < 2**31
        or (kernel.name == "precomputed" and row_count != column_count)
    ):
        raise ValueError(
            f"the array 'shape_fit' is invalid for kernel={kernel.name!r}; "
            f"got ({row_count}, {column_count})"
        )
    support = archive.get_array("support", "i", None)
    if ((support < 0) | (support >= row_count)).any():
        raise ValueError(
            f"the array 'support' must hold row indices from 0 to {row_count - 1}; "
            f"got {support.min()} to {support.max()}"
        )
    vectors = np.empty((0, 0))
    if kernel.name != "precomputed":
        vectors = _read_vectors(archive, (len(support), column_count))

    classes = _read_classes(archive) if parameters.svm_type.is_classifier else None
    support_counts = classes.support_counts if classes else archive.get_array("n_support", "i", 1)
    if support_counts.min() < 0 or sum(support_counts.tolist()) != len(support):
        raise ValueError(
            f"the array 'n_support' must be non-negative and sum to {len(support)}, the number of "
            f"support vectors; got {support_counts}"
        )
    output_count = classes.strategy.output_count if classes else 1
    if parameters.svm_type.is_regressor and archive.version >= MULTI_OUTPUT_VERSION:
        output_count = max(len(archive.get_array("n_iter", "i", None)), 1)
    coef_row_count = classes.strategy.coef_row_count if classes else output_count
    sign = -1.0 if len(support_counts) == 2 else 1.0
    dual_coef = sign * archive.get_array("dual_coef", "f", coef_row_count, len(support)).astype(
        float
    )
    feature_names = None
    if "feature_names" in archive.arrays:
        feature_names = archive.get_array("feature_names", "U", column_count).astype(object)
    if classes:
        coef = classes.strategy.expand_dual_coef(dual_coef, support_counts)
    else:
        coef = sp.csr_array(dual_coef)
    return model_type(
        parameters=parameters,
        kernel=kernel,
        shape=(row_count, column_count),
        support=support,
        vectors=vectors,
        coef=coef,
        intercept=sign * archive.get_array("intercept", "f", output_count).astype(float),
        report=FitReport(
            device=archive.get_field("device", str),
            converged=archive.get_field("fit_status", int) == 0,
            gap=archive.header.get("optimality_gap"),
            step_counts=archive.get_array("n_iter", "i", output_count),
        ),
        classes=classes,
        radius=archive.get_field("radius", float) if parameters.svm_type == SVMType.SVDD else None,
        feature_names=feature_names,
    )


def _read_parameters(archive: Archive) -> Parameters:
    svm_types = {name: svm_type for svm_type, name in ESTIMATOR_NAMES.items()}
    estimator_name = archive.get_field("estimator", str)
    svm_type, values = svm_types.get(estimator_name), dict(archive.get_field("parameters", dict))
    if svm_type is None or not values.keys() <= set(PARAMETER_NAMES[svm_type]):
        raise ValueError(
            f"the field 'estimator' or 'parameters' is invalid; got {estimator_name!r} with "
            f"{list(values)}"
        )
    try:
        if isinstance(values.get("class_weight"), list):
            values["class_weight"] = dict(values["class_weight"])
    except TypeError as error:
        raise ValueError(f"the field 'parameters' has an invalid class_weight ({error})") from None
    # Only tol is validated, because prediction reads no other parameter.
    Archive(values, {}).get_field("tol", (int, float))
    return Parameters(svm_type, **values)


def _read_kernel(archive: Archive) -> Kernel:
    field_types = {"kernel": str, "gamma": float, "coef0": float, "degree": int}
    kernel = Kernel(*(archive.get_field(*field) for field in field_types.items()))
    if kernel.name not in KERNEL_NAMES or not 0 <= kernel.degree < 2**31 or kernel.gamma < 0:
        raise ValueError(
            "the field 'kernel', 'degree' or 'gamma' is invalid; "
            f"got {kernel.name!r}, {kernel.degree} and {kernel.gamma}"
        )
    return kernel


def _read_vectors(archive: Archive, shape: tuple[int, int]) -> FeatureMatrix:
    if "sparse" not in archive.header:
        vectors = archive.get_array("support_vectors", "f", *shape)
        return np.ascontiguousarray(vectors, np.float32 if vectors.itemsize < 8 else np.float64)
    matrix_type = sp.csr_array if archive.header["sparse"] == "array" else sp.csr_matrix
    data = archive.get_array("values", "f", None)
    indices = archive.get_array("indices", "i", None)
    indptr = archive.get_array("indptr", "i", shape[0] + 1)
    matrix = matrix_type((data, indices, indptr), shape=shape)
    matrix.check_format()
    matrix.sum_duplicates()
    return matrix


def _read_classes(archive: Archive) -> ClassInfo:
    labels, name = (
        archive.get_array("classes", "biufUSMm", None),
        archive.get_field("multiclass", str),
    )
    class_count = len(labels)
    is_multilabel = name == MultiLabel.name and archive.version >= MULTI_OUTPUT_VERSION
    valid_names = MULTICLASS_STRATEGIES if class_count > 2 else ["ovo"]
    if class_count < 2 or not (is_multilabel or name in valid_names):
        raise ValueError(
            f"the field 'multiclass' is {name!r}, which is invalid for the {class_count} labels in "
            "the array 'classes'"
        )
    children, margin = archive.get_array("children", "i", None, 2), 0.0
    if name == "tree" and not is_valid_tree(children, class_count):
        raise ValueError(f"the array 'children' is not a preorder tree of {class_count} classes")
    if name == "tree" and archive.version >= TREE_MARGIN_VERSION:
        margin = archive.get_field("tree_margin", float)
    strategy_type = MultiLabel if is_multilabel else MULTICLASS_STRATEGIES[name]
    strategy = strategy_type(class_count, children, margin)
    weight_shape = (class_count, 2) if is_multilabel else (class_count,)
    sigmoid_count = strategy.output_count if archive.get_array("prob_a", "f", None).size else 0
    return ClassInfo(
        labels=labels.astype(object) if archive.header.get("object_classes") else labels,
        weights=archive.get_array("class_weight", "f", *weight_shape),
        support_counts=archive.get_array("n_support", "i", 1 if is_multilabel else class_count),
        strategy=strategy,
        sigmoids=np.array(
            [archive.get_array(key, "f", sigmoid_count) for key in ("prob_a", "prob_b")]
        ),
        has_sparse_labels=is_multilabel and "sparse_labels" in archive.header,
    )
