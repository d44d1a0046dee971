"""Lazy predictions and scores over the partitions of a Dask array or data frame."""

import functools
import math
import operator
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import delayed

from cusvm_plates.hardware import to_host
from cusvm_plates.svm._dask_chunks import (
    Collection,
    concatenate_chunks,
    is_frame,
    is_single_run,
    suppress_large_graph_warning,
    to_aligned_chunks,
    to_delayed_constant,
    to_row_collection,
)
from cusvm_plates.svm._typing import MatrixLike, Metric, Predictor
from cusvm_plates.svm._validation import is_dask_collection

BINARY_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
# Methods of a Dask array that act on each row separately if their result keeps the row axis.
ROW_WISE_METHODS = (
    *(f"__{prefix}{name}__" for name in BINARY_OPERATORS for prefix in ("", "r")),
    *(f"__{name}__" for name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "abs", "invert")),
    *("__getitem__", "astype", "clip", "round", "argmax", "argmin", "max", "min", "mean", "sum"),
)


class FramePredictions(da.Array):  # ty: ignore[unsupported-base]
    """The predictions for a Dask data frame: a Dask array that `assign` accepts as a column.

    Dask computes a plain array separately from the frame that it is assigned to, which fails after
    a shuffle. But `assign` calls a callable value with the frame, and uses the series it returns.
    """

    _features: Collection
    _predict: Predictor
    _sample_output: np.ndarray
    _original_name: str

    @classmethod
    def from_array(
        cls, array: da.Array, features: Collection, predict: Predictor, sample_output: np.ndarray
    ) -> da.Array:
        """`array` must equal `predict` over the partitions of `features`."""
        result = cls(array.dask, array.name, array.chunks, meta=array._meta)
        result._features, result._predict = features, predict
        result._sample_output, result._original_name = sample_output, array.name
        return result

    def __call__(self, frame: Collection) -> Collection:
        """Return the predictions as a series with the index of `frame`, matched by position."""
        from cusvm_plates.svm._dask_column import ColumnPredictor

        if not is_frame(frame):
            return self.compute()
        if self.ndim != 1:
            raise ValueError(f"A column must be 1D; got predictions of shape {self.shape}.")
        if self.name != self._original_name:  # The array was modified in place.
            return self.to_dask_dataframe(index=frame.index, meta=frame._meta)
        predict = functools.partial(_predict_chunk, self._predict)
        return ColumnPredictor(predict, self._sample_output, self.name).to_series(
            frame, self._features
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        result = super().__array_ufunc__(ufunc, method, *inputs, **options)
        return self._compose(result, ufunc) if len(inputs) == 1 and not options else result

    def _call_row_wise(self, name: str, *arguments: Any, **options: Any) -> Any:
        if arguments and is_frame(series := arguments[0]) and series.ndim == 1:
            return getattr(self(series.to_frame()), name)(series)
        result = getattr(super(), name)(*arguments, **options)
        if any(map(is_dask_collection, dask.core.flatten([*arguments, *options.values()], tuple))):
            return result
        return self._compose(result, operator.methodcaller(name, *arguments, **options))

    def _compose(self, result: Any, transform: Predictor) -> Any:
        """Make `result`, which equals `transform(self)`, assignable if it has the same rows."""
        has_same_rows = isinstance(result, da.Array) and result.ndim and np.isnan(result.shape[0])
        if not has_same_rows or self.name != self._original_name:
            return result
        predict = functools.partial(_transform_predictions, transform, self._predict)
        with np.errstate(all="ignore"):  # The sample's value is arbitrary.
            return self.from_array(result, self._features, predict, transform(self._sample_output))


for _name in ROW_WISE_METHODS:
    setattr(
        FramePredictions, _name, functools.partialmethod(FramePredictions._call_row_wise, _name)
    )


def _transform_predictions(transform: Predictor, predict: Predictor, X: MatrixLike) -> np.ndarray:
    return transform(_predict_chunk(predict, X))


def _predict_chunk(predict: Predictor, X: MatrixLike) -> np.ndarray:
    return np.asarray(to_host(predict(X)))


def predict_lazily(predict: Predictor, X: MatrixLike, sample_output: np.ndarray) -> da.Array:
    """Return a Dask array of `predict(chunk)` over the chunks of `X`.

    `sample_output` is the result for one row. It determines the dtype and the trailing dimensions.
    """
    X = to_row_collection(X)
    (chunks,) = to_aligned_chunks([X])
    row_counts = [np.nan] * len(chunks) if is_frame(X) else X.chunks[0]
    delayed_predict = to_delayed_constant(predict)
    outputs = [
        da.from_delayed(
            delayed(_predict_chunk)(delayed_predict, chunk),
            (length, *sample_output.shape[1:]),
            meta=sample_output[:0],
        )
        for chunk, length in zip(chunks, row_counts, strict=True)
    ]
    array = da.concatenate(outputs)
    return FramePredictions.from_array(array, X, predict, sample_output) if is_frame(X) else array


def score_collections(
    metric: Metric, predict: Predictor, X: MatrixLike, y: MatrixLike, weights: MatrixLike
) -> float:
    """Return `metric` of `predict(X)`, with the rows of all the inputs from one run of the graph.

    `X` is a Dask collection. `y` and `weights` may be local, or chunked in any way.
    """
    inputs = [to_row_collection(X), *map(_prepare_column, (y, weights))]
    with suppress_large_graph_warning():
        feature_chunks, *column_lists = to_aligned_chunks(inputs)
        delayed_predict = to_delayed_constant(predict)
        outputs = [delayed(_predict_chunk)(delayed_predict, chunk) for chunk in feature_chunks]

        def compute_score() -> tuple[float, list[np.ndarray]]:
            predicted, *columns = map(concatenate_chunks, dask.compute(outputs, *column_lists))
            remaining = iter(columns)
            y, weights = (
                next(remaining) if is_dask_collection(column) else to_host(column)
                for column in inputs[1:]
            )
            return float(metric(y, predicted, sample_weight=weights)), columns

        score, columns = compute_score()
        if not column_lists or is_single_run(list(filter(is_dask_collection, inputs))):
            return score
        # An input that is computed separately may have its own copy of the shared tasks. If
        # they are random, the rows do not correspond, and the score differs between runs.
        repeated_columns = map(concatenate_chunks, dask.compute(*column_lists))
        if all(map(np.array_equal, columns, repeated_columns)) or math.isclose(
            score, compute_score()[0]
        ):
            return score
    raise ValueError(
        "The rows of y or sample_weight, and the score, changed between two runs. Call persist() "
        "on the Dask collection that X and y come from."
    )


def _prepare_column(column: MatrixLike) -> MatrixLike:
    if not is_dask_collection(column):
        return column
    return to_row_collection(column) if hasattr(type(column), "ndim") else column.compute()
