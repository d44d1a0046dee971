"""Derives scikit-learn's fitted attributes from a `Model`."""

from collections.abc import Callable
from typing import Any, Protocol, Self, cast, overload

import numpy as np
import scipy.sparse as sp

from cusvm_plates import engine
from cusvm_plates.engine import Model
from cusvm_plates.svm._typing import DenseOrSparse


class HasModel(Protocol):
    @property
    def model_(self) -> Model: ...


class FittedAttribute[Value]:
    """A descriptor that derives a fitted attribute from the estimator's model.

    It returns read-only arrays, so that they cannot diverge from the model. If `archive_key` names
    an array of the model file, the attribute can be assigned, which replaces the model.
    """

    def __init__(self, getter: Callable[[Model], Value], archive_key: str | None = None) -> None:
        self._getter = getter
        self._archive_key = archive_key

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, estimator: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self, estimator: HasModel, owner: type | None = None) -> Value: ...
    def __get__(self, estimator: HasModel | None, owner: type | None = None) -> Self | Value:
        return self if estimator is None else to_read_only(self._getter(estimator.model_))

    def __set__(self, estimator: HasModel, value: Value) -> None:
        if self._archive_key is None:
            raise AttributeError(f"{self._name} is derived from the model and cannot be assigned.")
        archive = engine.model_to_archive(estimator.model_)
        if self._archive_key == "classes":
            engine.add_labels(archive, np.array(value))
        else:
            archive.arrays[self._archive_key] = np.array(
                engine.to_dense(cast(DenseOrSparse, value)), float, ndmin=1
            )
        vars(estimator)["_model"] = engine.model_from_archive(archive)


def to_read_only(value: Any) -> Any:
    """Return a read-only view of an array or a CSR matrix, and any other value unchanged."""
    if sp.issparse(value):
        return type(value)((to_read_only(value.data), value.indices, value.indptr), value.shape)
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


def match_sparsity(model: Model, matrix: DenseOrSparse) -> DenseOrSparse:
    """Convert `matrix` to the sparse type of the support vectors, if they are sparse."""
    return type(model.vectors)(matrix) if sp.issparse(model.vectors) else matrix


def get_n_iter(model: Model) -> Any:
    """Return `n_iter_`: an int32 array for a classifier or for several outputs, else an int."""
    step_counts = model.report.step_counts
    if model.classes or model.is_multi_output:
        return step_counts.clip(0, 2**31 - 1).astype(np.int32)
    return int(step_counts[0])


def get_n_support(model: Model) -> np.ndarray:
    """Return `n_support_`. A multi-output model counts the support vectors of each output."""
    if not model.is_multi_output:
        return model.support_counts
    counts = np.stack([(model.coef < 0).sum(axis=1), (model.coef > 0).sum(axis=1)], axis=1)
    return (counts if model.classes else counts.sum(axis=1)).astype(np.int32)
