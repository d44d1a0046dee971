"""Reading and writing of LIBSVM model files."""

import json
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from cusvm_plates.engine import KERNEL_NAMES, Kernel, SVMType
from cusvm_plates.files import atomic_write
from cusvm_plates.libsvm.text import LineReader, format_rows, parse_rows
from cusvm_plates.libsvm.truncation import is_model_truncated

SVM_TYPES = tuple(svm_type for svm_type in SVMType if svm_type != SVMType.SVDD)
KERNEL_TYPES = ("linear", "polynomial", "rbf", "sigmoid", "precomputed")
KERNEL_FIELDS = {
    "poly": ("degree", "gamma", "coef0"),
    "rbf": ("gamma",),
    "sigmoid": ("gamma", "coef0"),
}
NUMERIC_FIELDS = {"degree", "gamma", "coef0", "nr_class", "total_sv", "rho", "label", "nr_sv"}
NUMERIC_FIELDS |= {"probA", "probB", "prob_density_marks"}
# These fields may be non-finite: a class with weight 0 gives its binary SVMs an infinite rho and
# undefined sigmoid coefficients.
UNBOUNDED_FIELDS = {"rho", "probA", "probB"}
# LIBSVM stops reading after the last support vector, so the table schema can follow as a comment.
SCHEMA_PREFIX = b"\n# table "


@dataclass
class TableSchema:
    """The columns of the CSV table that a model was trained on."""

    label: str
    features: list[str]
    # Set if the labels are not integers: label i then denotes class_names[i].
    class_names: list[str] | None


@dataclass
class ModelFile:
    """The contents of a LIBSVM model file."""

    svm_type: SVMType
    kernel: Kernel
    # For a precomputed kernel, column 0 holds the serial numbers.
    support_vectors: sp.csr_array
    dual_coef: np.ndarray  # in the layout of dual_coef_
    rho: np.ndarray  # shape (binary_svm_count,)
    labels: np.ndarray  # shape (class_count,); empty unless the model is a classifier
    support_counts: np.ndarray  # support vectors per class, of shape (class_count,)
    prob_a: np.ndarray | None  # for regression: the scale of the Laplace distribution of the errors
    prob_b: np.ndarray | None
    schema: TableSchema | None = None

    @property
    def is_classifier(self) -> bool:
        return self.svm_type.is_classifier

    @property
    def is_regressor(self) -> bool:
        return self.svm_type.is_regressor


def write_model(path: str, model: ModelFile) -> None:
    fields: dict[str, Iterable[object] | None] = {
        "svm_type": [model.svm_type],
        "kernel_type": [KERNEL_TYPES[model.kernel.code]],
        **{
            name: [getattr(model.kernel, name)] for name in KERNEL_FIELDS.get(model.kernel.name, ())
        },
        "nr_class": [len(model.dual_coef) + 1],
        "total_sv": [model.support_vectors.shape[0]],
        "rho": model.rho.tolist(),
        "label": model.labels.astype(int).tolist() or None,
        "probA": model.prob_a,
        "probB": model.prob_b,
        "nr_sv": model.support_counts.tolist() or None,
    }
    lines = [
        " ".join(map(str, [name, *values])) for name, values in fields.items() if values is not None
    ]
    with atomic_write(path) as file:
        file.write("\n".join([*lines, "SV\n"]).encode())
        file.write(format_rows(model.dual_coef.T, model.support_vectors))
        if model.schema:
            file.write(SCHEMA_PREFIX[1:] + json.dumps(asdict(model.schema)).encode() + b"\n")


def read_model(path: str) -> ModelFile:
    reader = LineReader(path)
    header = _Header(reader)
    svm_type = SVM_TYPES[header.get_option_index("svm_type", SVM_TYPES)]
    kernel_type = KERNEL_NAMES[header.get_option_index("kernel_type", KERNEL_TYPES)]
    kernel_parameters: dict[str, Any] = {
        field: int(header.get_counts(field, 1)[0])
        if field == "degree"
        else float(header.get_floats(field, 1)[0])
        for field in KERNEL_FIELDS.get(kernel_type, ())
    }
    is_classifier = svm_type.is_classifier
    class_count = int(header.get_counts("nr_class", 1)[0])
    support_count = int(header.get_counts("total_sv", 1)[0])
    if (
        class_count < 1
        or (class_count != 2 and not is_classifier)
        or kernel_parameters.get("gamma", 0) < 0
    ):
        raise ValueError(f"{path}: nr_class or gamma is not valid for a {svm_type} model.")
    pair_count = class_count * (class_count - 1) // 2
    rho = header.get_floats("rho", pair_count)
    support_counts = header.get_counts("nr_sv", class_count) if is_classifier else np.empty(0, int)
    labels = header.get_floats("label", class_count) if is_classifier else np.empty(0)
    if is_classifier and support_counts.sum() != support_count:
        raise ValueError(
            f"{path}: nr_sv sums to {support_counts.sum()}, but total_sv is {support_count}."
        )
    dual_coef, support_vectors = _read_support_vectors(reader, class_count - 1, support_count)
    has_probabilities = "probA" in header.fields and ("probB" in header.fields or not is_classifier)
    return ModelFile(
        svm_type=svm_type,
        kernel=Kernel(kernel_type, **kernel_parameters),
        support_vectors=support_vectors,
        dual_coef=dual_coef.T,
        rho=rho,
        labels=labels,
        support_counts=support_counts,
        prob_a=header.get_floats("probA", pair_count) if has_probabilities else None,
        prob_b=header.get_floats("probB", pair_count)
        if has_probabilities and is_classifier
        else None,
        schema=_read_schema(path, reader.content, labels),
    )


def _read_support_vectors(
    reader: LineReader, coef_count: int, support_count: int
) -> tuple[np.ndarray, sp.csr_array]:
    """Return the dual coefficients, of shape (support_count, coef_count), and support vectors."""
    path, content = reader.path, reader.content[reader.offset :]
    last_line = content[content.rfind(b"\n") + 1 :]
    # The file ends in the middle of an index:value pair.
    if re.fullmatch(rb"[^#]*:\s*(?:\S+\s+\d+)?", last_line):
        raise ValueError(f"{path} is truncated: its last index has no value.")
    if last_line and SCHEMA_PREFIX[1:].startswith(last_line):
        raise ValueError(f"{path} is truncated: its last line lacks the table schema.")
    dual_coef, support_vectors = parse_rows(
        path, content, coef_count, reader.line_number + 1, support_count
    )
    if len(dual_coef) < support_count:
        raise ValueError(
            f"{path} is truncated: it has {len(dual_coef)} of {support_count} support vectors."
        )
    if not np.isfinite(dual_coef).all():
        raise ValueError(f"{path}: a support vector's coefficient is not finite.")
    reader.check_last_line(is_model_truncated)
    return dual_coef, support_vectors


class _Header:
    """The header of a model file: field names, each followed by its values, on any lines."""

    def __init__(self, reader: LineReader) -> None:
        self.path = reader.path
        self.fields: dict[str, list[Any]] = {}
        name = ""
        while tokens := reader.read_tokens():
            for token in tokens:
                if token == "SV":
                    return
                if token in NUMERIC_FIELDS or token in ("svm_type", "kernel_type"):
                    name, self.fields[token] = token, []
                elif name in NUMERIC_FIELDS and re.match(r"(?i)[-+.\d]|nan|inf", token):
                    require_finite = name not in UNBOUNDED_FIELDS
                    self.fields[name].extend(
                        reader.parse_floats([token], require_finite=require_finite)
                    )
                elif name.endswith("_type") and not self.fields[name]:
                    self.fields[name].append(token)
                else:
                    raise reader.make_error(f"{token[:40]!r} is not a field of a LIBSVM model")
        raise reader.make_error("the file ends before the line 'SV'")

    def get_option_index(self, name: str, options: tuple[str, ...]) -> int:
        """Return the index in `options` of the value of the field `name`."""
        (token,) = self.fields.get(name) or [""]
        if token not in options:
            raise ValueError(
                f"{self.path}: {name} must be one of {', '.join(options)}; got {token!r}."
            )
        return options.index(token)

    def get_floats(self, name: str, expected_count: int) -> np.ndarray:
        values = np.array(self.fields.get(name, []), float)
        if len(values) != expected_count:
            raise ValueError(
                f"{self.path}: {name} must have {expected_count} values; got {len(values)}."
            )
        return values

    def get_counts(self, name: str, expected_count: int) -> np.ndarray:
        values = self.get_floats(name, expected_count)
        if ((values < 0) | (values >= 2**31) | (values % 1 != 0)).any():
            raise ValueError(f"{self.path}: {name} must contain non-negative 32-bit integers.")
        return values.astype(np.int64)


def _read_schema(path: str, content: bytes, labels: np.ndarray) -> TableSchema | None:
    _, prefix, schema_json = content.rpartition(SCHEMA_PREFIX)
    if not prefix:
        return None
    try:
        schema = TableSchema(**json.loads(schema_json))
        class_names = schema.class_names
        if all(
            isinstance(name, str) for name in [schema.label, *schema.features, *(class_names or [])]
        ) and (class_names is None or set(labels) <= set(range(len(class_names)))):
            return schema
    except (ValueError, TypeError):
        pass
    raise ValueError(f"{path}: the table schema in the last line is damaged.")
