"""Training and test data for the commands, read from LIBSVM's format or from a CSV table."""

import contextlib
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from cusvm_plates.engine import SVMType
from cusvm_plates.files import Table, read_table, read_table_in_chunks
from cusvm_plates.libsvm.model_file import ModelFile, TableSchema
from cusvm_plates.libsvm.text import is_libsvm_format, read_data, read_data_in_chunks

# Matches integer class labels. Other spellings, such as 007, 1e3 and 1_1, are treated as text,
# because parsing them as numbers would alter or merge classes.
INTEGER_LABEL_PATTERN = re.compile(r"([-+]?(?:0|[1-9][0-9]{0,9}))(?:[.,]00?)?")


@dataclass
class Dataset:
    X: sp.csr_array
    y: np.ndarray | None
    schema: TableSchema | None = None


def _is_table(path: str, label_column: str | None) -> bool:
    return label_column is not None or (
        Path(path).suffix.lower() in (".csv", ".tsv") and not is_libsvm_format(path)
    )


def _build_feature_matrix(table: Table, column_names: list[str]) -> sp.csr_array:
    """Return the columns as a matrix of shape (row_count, 1 + len(column_names))."""
    if not column_names:
        raise ValueError(f"{table.path} has no columns besides the label.")
    unused_column_0 = np.zeros(len(table.rows))
    return sp.csr_array(np.column_stack([unused_column_0, *map(table.get_numbers, column_names)]))


def _parse_integer_labels(cells: list[str]) -> np.ndarray:
    """Parse labels, with NaN for each cell that is not a plain 32-bit integer."""
    y = np.array(
        [
            float(match[1]) if (match := INTEGER_LABEL_PATTERN.fullmatch(cell)) else np.nan
            for cell in cells
        ]
    )
    return np.where(abs(y) < 2**31, y, np.nan)


def _read_libsvm_training_set(path: str, svm_type: SVMType) -> Dataset:
    X, y = read_data(path)
    if len(y) == 0:
        raise ValueError(f"{path} has no rows.")
    is_valid = abs(y) < (2**31 if svm_type.is_classifier else np.inf)
    if svm_type != SVMType.ONE_CLASS and not is_valid.all():
        row_index = is_valid.argmin()
        raise ValueError(
            f"{path}, row {row_index + 1}: {svm_type} cannot train on the label {y[row_index]:g}."
        )
    if svm_type.is_classifier and (y % 1).any():
        warnings.warn(
            f"{path}: class labels are truncated to integers. For regression, use -s 3.",
            stacklevel=1,
        )
    return Dataset(X, y)


def read_training_set(
    path: str, label_column: str | None, encoding: str, svm_type: SVMType
) -> Dataset:
    if not _is_table(path, label_column):
        return _read_libsvm_training_set(path, svm_type)
    label_column = _require_label_column(label_column, path)
    return _build_labelled_dataset(
        read_table(path, [label_column], encoding), label_column, svm_type
    )


def _require_label_column(label_column: str | None, path: str) -> str:
    if label_column is None:
        raise ValueError(f"{path} is a table: specify its label column with --label.")
    return label_column


def _build_labelled_dataset(table: Table, label_column: str, svm_type: SVMType) -> Dataset:
    schema = TableSchema(label_column, table.get_column_names_except(label_column), None)
    X = _build_feature_matrix(table, schema.features)
    if not svm_type.is_classifier:
        return Dataset(X, table.get_numbers(label_column), schema)
    if np.isfinite(y := _parse_integer_labels(table.get_required_cells(label_column))).all():
        return Dataset(X, y, schema)
    class_names, y = np.unique(table.get_categories(label_column), return_inverse=True)
    schema.class_names = class_names.tolist()
    return Dataset(X, y.astype(float), schema)


def read_test_chunks(
    path: str, label_column: str | None, encoding: str, model: ModelFile
) -> Iterator[Dataset]:
    """Yield the test data in chunks of rows.

    If the model has a table schema, features are matched by column name and the label column is
    optional.
    """
    if not _is_table(path, label_column):
        yield from (Dataset(X, y) for X, y in read_data_in_chunks(path))
    elif (schema := model.schema) is None:
        label_column = _require_label_column(label_column, path)
        for table in read_table_in_chunks(path, [label_column], encoding):
            # Parsing as for regression accepts any numeric label.
            yield _build_labelled_dataset(table, label_column, SVMType.EPSILON_SVR)
    else:
        required_columns = schema.features + ([label_column] if label_column else [])
        for table in read_table_in_chunks(path, required_columns, encoding):
            yield _build_dataset_from_schema(table, label_column or schema.label, schema, model)


def _build_dataset_from_schema(
    table: Table, label_column: str, schema: TableSchema, model: ModelFile
) -> Dataset:
    """Select the columns of `schema` from `table`. y is None if the label column is absent."""
    X = _build_feature_matrix(table, schema.features)
    if not table.has_column(label_column) or table.is_blank(label_column):
        return Dataset(X, None)
    if model.is_regressor:
        return Dataset(X, table.get_numbers(label_column))
    if schema.class_names is None:
        with contextlib.suppress(ValueError):
            return Dataset(X, table.get_numbers(label_column))
        return Dataset(X, _parse_integer_labels(table.get_cells(label_column)))
    class_indices = {name: float(index) for index, name in enumerate(schema.class_names)}
    return Dataset(
        X,
        np.array(
            [
                class_indices.get(name, -1)
                for name in table.get_categories(label_column, schema.class_names)
            ]
        ),
    )


def select_kernel_columns(path: str, X: sp.csr_array, serial_numbers: np.ndarray) -> np.ndarray:
    """Return the precomputed kernel values against the training rows with `serial_numbers`.

    The result has shape (row_count, len(serial_numbers)).
    """
    if ((serial_numbers < 1) | (serial_numbers >= X.shape[1]) | (serial_numbers % 1 != 0)).any():
        raise ValueError(
            f"{path}: a precomputed kernel needs rows '0:serial 1:value 2:value ...', with a value "
            "for every serial number of the training set."
        )
    return np.asarray(X[:, serial_numbers.astype(int)].toarray())


def get_serial_numbers(X: sp.csr_array) -> np.ndarray:
    """Return column 0 of precomputed kernel rows, of shape (row_count,)."""
    return np.asarray(X[:, [0]].toarray().ravel())
