"""Small data sets, and a float64 optimality check that shares no code with the engine."""

import itertools

import cusvm_plates
import numpy as np
import scipy.sparse as sp
import sklearn.svm
from sklearn.datasets import make_classification
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.utils.extmath import row_norms, safe_sparse_dot

SVM_TYPES = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"]


def make_estimator(svm_type, **parameters):
    return getattr(cusvm_plates, f"GPU{svm_type}")(**parameters)


def make_libsvm_estimator(svm_type, **parameters):
    return getattr(sklearn.svm, svm_type)(**{"cache_size": 2000} | parameters)


def make_clusters(row_count=300, class_count=3, column_count=8, seed=0):
    """Return X (row_count, column_count) and y (row_count,) with overlapping classes.

    With 256 rows or more, the engine starts in float32.
    """
    options = {"n_informative": column_count, "n_redundant": 0, "n_clusters_per_class": 1}
    return make_classification(
        row_count, column_count, n_classes=class_count, random_state=seed, **options
    )


def make_noise(row_count, column_count):
    """Return Gaussian rows with random labels, so nearly every row becomes a support vector."""
    rng = np.random.default_rng(0)
    return rng.normal(size=(row_count, column_count)), rng.integers(2, size=row_count)


def make_fingerprints(row_count, bit_count=2048):
    """Return boolean rows of about 50 bits, and noisy labels that depend on their fragments.

    A row is the union of 11 fragments of 5 bits. As in molecules, a few fragments are common.
    """
    rng = np.random.default_rng(0)
    fragment_bits, effects = rng.integers(bit_count, size=(1000, 5)), rng.normal(size=1000)
    fragments = (1000 * rng.random((row_count, 11)) ** 3).astype(int)
    X = np.zeros((row_count, bit_count), bool)
    np.put_along_axis(X, fragment_bits[fragments].reshape(row_count, -1), True, axis=1)
    activity = effects[fragments].sum(axis=1) + rng.normal(size=row_count)
    return X, (activity > np.median(activity)).astype(int)


def compute_tanimoto(X, Z):
    """Return the Tanimoto kernel matrix of two dense or sparse float matrices."""
    products = safe_sparse_dot(X, Z.T, dense_output=True)
    divisors = row_norms(X, squared=True)[:, None] + row_norms(Z, squared=True) - products
    return np.divide(products, divisors, out=products, where=divisors > 0)


def make_svm_data(svm_type, row_count=300, class_count=3, seed=0):
    """Return X and y for `svm_type`: a smooth target for regressors, else class labels."""
    X, y = make_clusters(row_count, class_count, seed=seed)
    return X, (np.sin(X[:, 0]) + 0.2 * X[:, 1] if svm_type.endswith("SVR") else y)


def compute_raw_outputs(model, X):
    """Return the decision values before voting, which would magnify a small difference."""
    if not hasattr(model, "decision_function"):
        return model.predict(X)
    if hasattr(model, "decision_function_shape"):
        model.set_params(decision_function_shape="ovo")
    return model.decision_function(X)


def to_dense(matrix):
    return matrix.toarray() if sp.issparse(matrix) else matrix


def kernel_matvec(model, X, vectors, dual_coef):
    """Return K(X, vectors) @ dual_coef in float64, with shape (len(X),)."""
    options = {"gamma": model._gamma, "coef0": model.coef0, "degree": model.degree}
    vectors = vectors.astype(float)
    return np.concatenate(
        [
            pairwise_kernels(
                X[i : i + 2000].astype(float), vectors, model.kernel, filter_params=True, **options
            )
            @ dual_coef
            for i in range(0, X.shape[0], 2000)
        ]
    )


def iter_binary_svms(model, y):
    """Yield the row indices, the signs y and the coefficients y * alpha of each class pair."""
    coef = to_dense(model.dual_coef_) * (-1 if len(model.classes_) == 2 else 1)
    for a, b in itertools.combinations(range(len(model.classes_)), 2):
        beta = np.zeros(len(y))
        for class_index, coef_row in ((a, b - 1), (b, a)):
            is_member = y[model.support_] == model.classes_[class_index]
            beta[model.support_[is_member]] = coef[coef_row, is_member]
        row_indices = np.flatnonzero(np.isin(y, model.classes_[[a, b]]))
        yield row_indices, np.where(y[row_indices] == model.classes_[a], 1, -1), beta[row_indices]


def check_kkt_conditions(model, X, y):
    """Assert that a C-SVC's dual coefficients are feasible.

    Return the dual objective of each class pair, and the largest KKT violation (the gap).
    """
    objectives, gaps = [], []
    for row_indices, sign, beta in iter_binary_svms(model, y):
        alpha, is_support = sign * beta, beta != 0
        assert alpha.min() >= 0
        assert alpha.max() <= model.C
        assert abs(beta.sum()) <= 1e-9 * max(alpha.sum(), 1)
        product = kernel_matvec(model, X[row_indices], X[row_indices[is_support]], beta[is_support])
        objectives.append(beta @ product / 2 - alpha.sum())
        in_up_set = np.where(sign > 0, alpha < model.C, is_support)
        in_low_set = np.where(sign > 0, is_support, alpha < model.C)
        gradient = product - sign
        gaps.append(gradient[in_low_set].max() - gradient[in_up_set].min())
    return np.array(objectives), max(gaps)


def compute_precise_gram(model, X, vectors):
    """Return K(X, vectors) in long double. Distances are summed directly, without cancellation."""
    x, z = X.astype(np.longdouble)[:, None], vectors.astype(np.longdouble)
    gamma = model._gamma
    match model.kernel:
        case "rbf":
            return np.exp(-gamma * ((x - z) ** 2).sum(axis=2))
        case "laplacian":
            return np.exp(-gamma * abs(x - z).sum(axis=2))
        case "chi2":
            return np.exp(-gamma * ((x - z) ** 2 / np.where(x + z > 0, x + z, 1)).sum(axis=2))
        case "intersection":
            return np.minimum(x, z).sum(axis=2)
        case "tanimoto" | "cosine":
            products, xx, zz = (x * z).sum(axis=2), (x * x).sum(axis=2), (z * z).sum(axis=1)
            divisors = np.sqrt(xx * zz) if model.kernel == "cosine" else xx + zz - products
            return products / np.where(divisors > 0, divisors, 1)
        case "poly":
            return (gamma * (x * z).sum(axis=2) + model.coef0) ** model.degree
        case "sigmoid":
            return np.tanh(gamma * (x * z).sum(axis=2) + model.coef0)
    return (x * z).sum(axis=2)


def compute_precise_products(model, X):
    """Return the decision values of a single-output model in long double, without the intercept."""
    rows, row_indices = np.unique(X, axis=0, return_inverse=True)
    vectors, vector_indices = np.unique(
        to_dense(model.support_vectors_), axis=0, return_inverse=True
    )
    coef = np.zeros(len(vectors), np.longdouble)
    np.add.at(coef, vector_indices, to_dense(model.dual_coef_)[0])
    return (compute_precise_gram(model, rows, vectors) @ coef)[row_indices]


def compute_precise_gap(svm_type, model, y, weights, products):
    """Return a single-output model's largest KKT violation, from compute_precise_products()."""
    beta = np.zeros(len(y))
    beta[model.support_] = to_dense(model.dual_coef_)[0]
    bound = weights * (model.C if svm_type in ("SVC", "SVR", "NuSVR") else 1)

    def compute_gap(gradient, beta, lower, upper, epsilon=0):
        # The factor allows for the rounding of NuSVC's rescaled coefficients.
        in_up_set, in_low_set = beta < upper * (1 - 1e-12), beta > lower * (1 - 1e-12)
        up_gradient = gradient + np.where(beta >= 0, epsilon, -epsilon)
        low_gradient = gradient + np.where(beta > 0, epsilon, -epsilon)
        max_low = low_gradient[in_low_set].max(initial=-np.inf)
        return max_low - up_gradient[in_up_set].min(initial=np.inf)

    match svm_type:
        case "SVC":
            return compute_gap(products - (2 * y - 1), beta, -bound * (y == 0), bound * (y == 1))
        case "SVR":
            return compute_gap(products - y, beta, -bound, bound, model.epsilon)
        case "OneClassSVM":
            return compute_gap(products, beta, 0, bound)
        case "NuSVC":
            margin = model.nu * weights.sum() / abs(beta).sum()
            gradient, beta = products * margin, beta * margin
            positive_bound, negative_bound = bound * (y == 1), bound * (y == 0)
        case _:
            gradient, positive_bound, negative_bound = products - y, bound, bound
    return max(
        compute_gap(gradient, beta.clip(min=0), 0, positive_bound),
        compute_gap(gradient, beta.clip(max=0), -negative_bound, 0),
    )
