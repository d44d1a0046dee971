"""The statistics that svm-train reports for each binary SVM."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from cusvm_plates.engine import Model, SVMType

# A dual coefficient counts as bounded from this fraction of its bound, because dividing by the
# margin introduces rounding error.
MIN_BOUNDED_FRACTION = 1 - 1e-12


@dataclass
class TrainingSummary:
    rho: float
    iteration_count: int = 0
    objective: float = 0.0
    support_count: int = 0
    bounded_count: int = 0
    # The nu, C or epsilon with which the equivalent formulation gives the same solution.
    equivalent_parameters: dict[str, float] = field(default_factory=dict)


def summarise_training(model: Model, y: np.ndarray) -> Iterator[TrainingSummary]:
    """Yield a summary for each binary SVM of a newly trained `model`.

    `y` holds the regression targets or class indices, and has shape (row_count,).
    """
    parameters, report, dual_coef = model.parameters, model.report, model.coef
    assert report.squared_norms is not None
    assert report.margins is not None
    # For each binary SVM: its row count, and the bounds of its positive and negative coefficients.
    row_counts, bounds = np.array([len(y)]), np.full((1, 2), parameters.C)
    if model.classes:
        pairs = np.transpose(np.triu_indices(len(model.labels), 1))
        row_counts = np.bincount(y)[model.labels][pairs].sum(axis=1)
        bounds = parameters.C * model.classes.weights[pairs]
    for svm_index, (upper, lower) in enumerate(bounds):
        entries = slice(*dual_coef.indptr[svm_index : svm_index + 2])
        beta, margin = dual_coef.data[entries], report.margins[svm_index]
        objective, l1_norm = report.squared_norms[svm_index] / 2, abs(beta).sum()
        equivalent_parameters = (
            {"nu": l1_norm / (upper * row_counts[svm_index])} if upper == lower else {}
        )
        if parameters.svm_type.is_regressor:
            objective -= beta @ y[model.support[dual_coef.indices[entries]]]
        match parameters.svm_type:
            case SVMType.C_SVC:
                objective -= l1_norm
            case SVMType.NU_SVC:
                upper = lower = 1 / margin if margin > 0 else 1
                objective, equivalent_parameters = objective * upper**2, {"C": upper}
            case SVMType.ONE_CLASS:
                equivalent_parameters = {}
            case SVMType.EPSILON_SVR:
                objective += parameters.epsilon * l1_norm
            case SVMType.NU_SVR:
                equivalent_parameters = {"epsilon": -margin}
        is_bounded = (beta >= upper * MIN_BOUNDED_FRACTION) | (
            -beta >= lower * MIN_BOUNDED_FRACTION
        )
        rho, iteration_count = 0.0 - model.intercept[svm_index], report.step_counts[svm_index]
        yield TrainingSummary(
            rho, iteration_count, objective, len(beta), int(is_bounded.sum()), equivalent_parameters
        )
