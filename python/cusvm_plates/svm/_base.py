"""The base estimator. It stores one `Model` and exposes it as scikit-learn's fitted attributes."""

import functools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self, cast

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from cusvm_plates import engine
from cusvm_plates._pickle_compat import migrate_svm_state
from cusvm_plates.engine import (
    KERNEL_NAMES,
    Fold,
    Model,
    Parameters,
    Split,
    SVMType,
    TrainingData,
)
from cusvm_plates.files import Archive, FileLike, write_archive
from cusvm_plates.hardware import (
    as_cupy,
    get_namespace,
    is_on_gpu,
    on_input_device,
    to_host,
    use_device_of,
)
from cusvm_plates.svm._attributes import (
    FittedAttribute,
    get_n_iter,
    get_n_support,
    match_sparsity,
    to_read_only,
)
from cusvm_plates.svm._callable_kernel import (
    compute_kernel_matrix,
    index_rows,
    is_block_dependent,
    make_lazy_kernel_matrix,
)
from cusvm_plates.svm._constraints import (
    N_JOBS_CONSTRAINT,
    ParameterConstraints,
    integer_interval,
    real_interval,
    string_options,
)
from cusvm_plates.svm._partitioning import (
    count_rows_to_convert,
    is_out_of_core,
    make_placeholder,
    materialize_arrays,
    partition_data,
)
from cusvm_plates.svm._scikit_learn import to_sklearn_estimator
from cusvm_plates.svm._typing import DenseOrSparse, KernelFunction, KernelLike, MatrixLike, Metric
from cusvm_plates.svm._validation import (
    CHECK_ARRAY_OPTIONS,
    get_feature_names,
    is_dask_collection,
    is_dask_dummy_frame,
    materialize_if_block_dependent,
    require_finite,
    validate_features,
    validate_training_data,
)

C_CONSTRAINT = [real_interval(0, closed="right")]
NU_CONSTRAINT = [real_interval(0, 1, closed="right")]
FITTED_STATE_KEYS = (
    "_model",
    "_X_fit",
    "_is_block_dependent",
    "n_features_in_",
    "feature_names_in_",
)

# An unbound method of Model, called as method(model, X, device, n_jobs, **options).
type ModelMethod = Callable[..., np.ndarray]


@functools.cache
def _inspect_parameter_names(cls: type[BaseEstimator]) -> tuple[str, ...]:
    """scikit-learn inspects the signature in every `fit` and `clone`, which slows a small fit."""
    return tuple(vars(BaseEstimator)["_get_param_names"].__func__(cls))


def _warn_not_converged(message: str) -> None:
    warnings.warn(message, ConvergenceWarning, stacklevel=6)


@dataclass(kw_only=True, repr=False, eq=False)
class BaseSVM(BaseEstimator):
    """Base class of all SVM estimators. `GPUSVC` documents the parameters."""

    kernel: KernelLike = Parameters.kernel
    degree: int = Parameters.degree
    gamma: float | str = Parameters.gamma
    coef0: float = Parameters.coef0
    tol: float = Parameters.tol
    shrinking: bool = Parameters.shrinking
    cache_size: float | str = Parameters.cache_size
    verbose: bool | int = Parameters.verbose
    max_iter: int = Parameters.max_iter
    device: str = Parameters.device
    n_jobs: int | None = None
    warm_start: bool = Parameters.warm_start

    _svm_type: ClassVar[SVMType]
    _parameter_constraints: ClassVar[ParameterConstraints] = {
        "kernel": [string_options(*KERNEL_NAMES), callable],
        "degree": [integer_interval(0, 2**31 - 1)],
        "gamma": [string_options("scale", "auto"), real_interval(0, closed="left")],
        "coef0": [real_interval(None)],
        "tol": [real_interval(0)],
        "shrinking": ["boolean"],
        "cache_size": [string_options("auto"), real_interval(0)],
        "verbose": ["verbose"],
        "max_iter": [integer_interval(-1, 2**63 - 1)],
        "device": [str],
        "n_jobs": N_JOBS_CONSTRAINT,
        "warm_start": ["boolean"],
    }

    support_ = FittedAttribute(lambda model: model.support)
    n_support_ = FittedAttribute(get_n_support)
    support_vectors_ = FittedAttribute[DenseOrSparse](lambda model: model.float64_vectors)
    dual_coef_ = FittedAttribute[DenseOrSparse](
        lambda model: match_sparsity(
            model, model.dual_coef_matrix if model.sign > 0 else -model.dual_coef_matrix
        ),
        "dual_coef",
    )
    intercept_ = FittedAttribute(lambda model: model.sign * model.intercept, "intercept")
    # scikit-learn exposes the resolved gamma only under this private name.
    _gamma = FittedAttribute(lambda model: model.kernel.gamma)
    n_iter_ = FittedAttribute(get_n_iter)
    fit_status_ = FittedAttribute(lambda model: int(not model.report.converged))
    device_ = FittedAttribute(lambda model: model.report.device)
    optimality_gap_ = FittedAttribute(lambda model: model.report.gap)

    @classmethod
    def _get_param_names(cls) -> list[str]:
        return list(_inspect_parameter_names(cls))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        tags.input_tags.positive_only = self.kernel in engine.HISTOGRAM_KERNELS
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    @property
    def model_(self) -> Model:
        """The fitted model, in the engine's representation."""
        if "_model" not in vars(self):
            check_is_fitted(self)
        return self._model

    # Training

    @on_input_device
    def fit(
        self, X: MatrixLike, y: ArrayLike | None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Fit the SVM to the training data.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training data, which may be a GPU array. With kernel="precomputed" the shape is
            (n_samples, n_samples), and (n_test_samples, n_samples) in prediction. GPUSVC and GPUSVR
            train out-of-core on a large memory-mapped array or a Dask array or data frame, and
            keep only the samples near the margin in memory.
        y : {array-like, sparse matrix} of shape (n_samples,) or (n_samples, n_outputs)
            Class labels in classification, or target values in regression. With several columns,
            each gets its own SVM, and a classifier's y must be an indicator matrix of 0 and 1.
        sample_weight : array-like of shape (n_samples,), default=None
            Per-sample multipliers of C. Samples whose weight is zero or negative are excluded.

        Returns
        -------
        self : object
            Fitted estimator.
        """
        initial_model = vars(self).get("_model") if self.warm_start else None
        if is_out_of_core(X, self.cache_size) and (
            model := self._train_out_of_core(X, y, sample_weight, initial_model)
        ):
            return self._set_model(model)
        parameters, data = self.validate_fit_input(X, y, sample_weight)
        data = materialize_if_block_dependent(data, self._svm_type, self.kernel, X)
        try:
            model = engine.train(parameters, data, initial_model, _warn_not_converged)
        except ValueError:
            require_finite(data.X, self)  # Prefer scikit-learn's message for NaN and infinity.
            raise
        self._set_model(model, X)
        if callable(self.kernel):
            self._is_block_dependent = not isinstance(data.X, engine.LazyKernelMatrix)
        return self

    def validate_fit_input(
        self, X: MatrixLike, y: ArrayLike | None, sample_weight: ArrayLike | None = None
    ) -> tuple[Parameters, TrainingData]:
        """Validate the arguments of `fit` and return the engine's inputs. `self` is unchanged."""
        self._validate_params()
        if is_dask_collection(X):
            raise ValueError(
                "X is a Dask collection, but a parameter search needs all rows in memory. "
                "Search on a sample of X, and then fit the best parameters on all of X."
            )
        data = validate_training_data(self, self._svm_type, self.kernel, X, y, sample_weight)
        return self._resolve_parameters(data.labels), data

    def _train_out_of_core(
        self,
        X: MatrixLike,
        y: ArrayLike | None,
        sample_weight: ArrayLike | None,
        initial_model: Model | None,
    ) -> Model | None:
        """Train over the partitions of `X`, or return None if the fit must run in memory."""
        self._validate_params()
        engine.choose_device(self.device)  # An invalid device must fail before any data is read.
        feature_names = get_feature_names(make_placeholder(X))
        partitions = partition_data(
            type(self).__name__, self._svm_type, self.kernel, X, y, sample_weight, self.n_jobs
        )
        if partitions is None:
            return None
        stats = engine.DatasetStats.from_partitions(
            partitions, is_classifier=self._svm_type.is_classifier
        )
        parameters = self._resolve_parameters(stats.labels)
        model = engine.train_out_of_core(
            parameters, partitions, stats, initial_model, _warn_not_converged
        )
        return replace(model, feature_names=feature_names)

    def train_folds(
        self,
        X: MatrixLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        splits: Sequence[Split],
        Cs: Sequence[float] = (),
    ) -> list[Fold]:
        """Train one `Fold` per split for a parameter search. `self` is unchanged.

        Each fold has a model for every value in `Cs`, or for this estimator's C if `Cs` is empty.
        """
        with use_device_of(X):
            parameters, data = self.validate_fit_input(X, y, sample_weight)
            return engine.train_folds(parameters, data, splits, Cs, _warn_not_converged)

    def copy_with_model(self, model: Model, X: MatrixLike = None) -> Self:
        """Return a shallow copy fitted with `model`. A callable kernel needs the training `X`."""
        estimator = object.__new__(type(self))
        estimator.__dict__.update(self.__dict__)
        return estimator._set_model(model, X)

    def _get_engine_parameters(self) -> Parameters:
        values = {name: getattr(self, name) for name in engine.PARAMETER_NAMES[self._svm_type]}
        if callable(self.kernel):
            values["kernel"] = "precomputed"
        return Parameters(self._svm_type, **values)

    def _resolve_parameters(self, labels: np.ndarray) -> Parameters:
        """Return the engine's parameters for training data with the class labels `labels`."""
        return self._get_engine_parameters()

    def _set_model(self, model: Model, X: MatrixLike = None) -> Self:
        for key in FITTED_STATE_KEYS:
            self.__dict__.pop(key, None)
        self._model = model
        self._X_fit = X if callable(self.kernel) else None
        if self._X_fit is None:
            self.n_features_in_ = model.shape[1]
        if model.feature_names is not None:
            self.feature_names_in_ = model.feature_names
        return self

    # Prediction

    def _call_model(self, method: ModelMethod, X: MatrixLike, **options: bool) -> Any:
        """Validate `X` and apply `method` to it, in batches if `X` is large and needs conversion.

        The result is a NumPy, CuPy or Dask array, depending on the type of `X`.
        """
        model = self.model_
        if type(X) is np.ndarray and 0 < X.size <= engine.MAX_BATCH_VALUES:  # the low-latency path
            return self._call_model_on_batch(method, X, options)
        if is_dask_collection(X):
            from cusvm_plates.svm._dask_prediction import predict_lazily

            sample_output = self._compute_sample_output(method, make_placeholder(X), options)
            predict = functools.partial(self._copy_for_tasks()._call_model, method, **options)
            return predict_lazily(predict, X, sample_output)
        shape = getattr(X, "shape", ())
        if len(shape) == 2 and (shape[0] == 0 or is_dask_dummy_frame(X)):  # only the type matters
            result = self._compute_sample_output(method, X, options).repeat(shape[0], axis=0)
            return get_namespace(X).asarray(result) if result.dtype.kind in "biuf" else result
        row_count, column_count = count_rows_to_convert(X), model.shape[1]
        if row_count * column_count <= engine.MAX_BATCH_VALUES or self._X_fit is not None:
            return self._call_model_on_batch(method, X, options)
        X = as_cupy(X) if is_on_gpu(X) else X  # Other libraries' arrays may not support slicing.

        def process_batch(rows: range) -> np.ndarray:
            batch = index_rows(X, slice(rows.start, rows.stop))
            return self._call_model_on_batch(method, batch, options)

        model.prepare_device(row_count, self.device)
        row_width = X.nnz / row_count if sp.issparse(X) else column_count
        return engine.apply_in_batches(process_batch, range(row_count), row_width)

    def _call_model_on_batch(
        self, method: ModelMethod, X: MatrixLike, options: dict[str, bool]
    ) -> np.ndarray:
        rows = self._validate_predict_input(X)
        try:
            result = method(self._model, rows, self.device, self.n_jobs, **options)
        except ValueError:
            require_finite(rows, self)  # Prefer scikit-learn's message for NaN and infinity.
            raise
        # With a callable kernel, a numeric result must still be moved to the device of X.
        needs_transfer = self._X_fit is not None and result.dtype.kind in "biuf"
        return get_namespace(X).asarray(result) if needs_transfer else result

    def _compute_sample_output(
        self, method: ModelMethod, X: MatrixLike, options: dict[str, bool]
    ) -> np.ndarray:
        """Validate the columns of `X`, and return the result of `method` for an arbitrary row."""
        model = self.model_
        if self._X_fit is not None:
            sample_row = self._validate_predict_input(index_rows(self._X_fit, slice(1)))
        else:
            validate_data(self, X, reset=False, skip_check_array=True)
            make_zeros = sp.csr_array if sp.issparse(model.vectors) else np.zeros
            sample_row = make_zeros((1, model.shape[1]))
        return to_host(method(model, sample_row, "cpu", 1, **options))

    def _copy_for_tasks(self) -> Self:
        """Return a copy for Dask's tasks, so that a later fit does not change a lazy result."""
        snapshot = self.copy_with_model(self.model_, self._X_fit)
        snapshot.n_jobs = self.n_jobs or 1  # Dask already runs one partition per thread.
        return snapshot

    def _compute_score(
        self, metric: Metric, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None
    ) -> float:
        """Return `metric` of `predict(X)`, for a subclass that defines `predict`."""
        if is_dask_collection(X):
            from cusvm_plates.svm._dask_prediction import score_collections

            predict = cast(Any, self._copy_for_tasks()).predict
            return score_collections(metric, predict, X, y, sample_weight)
        predicted, y, weights = materialize_arrays(cast(Any, self).predict(X), y, sample_weight)
        return float(metric(y, predicted, sample_weight=weights))

    @functools.cached_property
    def _is_block_dependent(self) -> bool:
        """`fit` sets this. It is computed for a search's fold, or an earlier release's pickle."""
        return is_block_dependent(self.kernel, self._X_fit)

    def _validate_predict_input(self, X: MatrixLike) -> engine.InputMatrix:
        """Return `X` in the engine's form. For a callable kernel, that is K(X, X_fit)."""
        model = self.model_
        if self._X_fit is not None:
            evaluate = (
                compute_kernel_matrix if self._is_block_dependent else make_lazy_kernel_matrix
            )
            return evaluate(cast(KernelFunction, self.kernel), X, self._X_fit)
        if type(X) is np.ndarray or is_on_gpu(X) or sp.issparse(X):
            rows = validate_features(X, self)
            if model.feature_names is not None or rows.shape[1] != model.shape[1]:
                validate_data(self, rows, reset=False, skip_check_array=True)
        else:  # X may have column names.
            X = validate_data(self, X, reset=False, **CHECK_ARRAY_OPTIONS)
            rows = validate_features(X, self)
        if type(rows) is not np.ndarray and sp.issparse(rows) and not sp.issparse(model.vectors):
            name = type(self).__name__
            raise ValueError(f"cannot use sparse input in {name!r} trained on dense data")
        if model.kernel.name == "precomputed":
            require_finite(rows, self)  # The engine reads only the support vectors' columns.
        return rows

    @property
    def shape_fit_(self) -> tuple[int, ...]:
        """Shape of the training data `X`."""
        shape = self.model_.shape
        return shape if self._X_fit is None else getattr(self._X_fit, "shape", shape[:1])

    @property
    def coef_(self) -> DenseOrSparse:
        """Feature weights of a linear kernel, of shape (n_binary_svms, n_features). Read-only."""
        if self.kernel != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        model = self.model_
        return to_read_only(match_sparsity(model, model.sign * model.compute_linear_weights()))

    # Serialization and conversion

    def to_archive(self) -> Archive:
        """Return the contents that `save` writes, for embedding in a file with several models."""
        model = self.model_
        if callable(self.kernel) or self._X_fit is not None:
            raise ValueError("Cannot save a callable kernel, because model files contain no code.")
        return engine.model_to_archive(replace(model, parameters=self._get_engine_parameters()))

    def save(self, path: FileLike) -> None:
        """Save the fitted model to a portable file, which `cusvm_plates.load` reads.

        Parameters
        ----------
        path : str, path-like or binary file object
            Output file. A file object need not be seekable, and is left open.
        """
        write_archive(path, "svm", self.to_archive())

    def to_sklearn(self) -> BaseEstimator:
        """Convert the fitted model to the scikit-learn class that this class replaces.

        Returns
        -------
        estimator : SVC, NuSVC, SVR, NuSVR or OneClassSVM
            Fitted estimator with the same parameters and model.
        """
        check_is_fitted(self)
        return to_sklearn_estimator(self)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return (
            state | {"_model": engine.model_to_state(self._model)} if "_model" in state else state
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = migrate_svm_state(self._svm_type, state)
        if "_model" in state:
            state = state | {"_model": engine.model_from_state(state["_model"])}
        super().__setstate__(state)
