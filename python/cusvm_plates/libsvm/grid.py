"""Grid search over C and gamma, and the results file of LIBSVM's svm-grid."""

import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

import joblib
import numpy as np

from cusvm_plates.engine import SVMType
from cusvm_plates.libsvm.model_file import KERNEL_FIELDS
from cusvm_plates.libsvm.text import read_bytes
from cusvm_plates.libsvm.training import TrainingJob

Exponent = float | None  # base 2; None for a parameter that is not searched
Cell = tuple[Exponent, Exponent]  # (log2(C), log2(gamma))
Rates = dict[Cell, float]  # the accuracy in percent, or the mean squared error
EXPONENT_NAMES = ("log2c", "log2g")
# Exponents are rounded to this many decimals, so that 0.1 + 0.2 and 0.3 are the same cell.
EXPONENT_DECIMALS = 9
MAX_EXPONENT = 1000  # float64 overflows at 2**1024
# This line precedes the rates of one search. svm-grid skips it, as it does any line without a rate.
HEADER_PREFIX = "# fingerprint "
EXECUTION_PARAMETERS = {"cache_size", "device", "n_jobs", "shrinking", "verbose"}


def search_grid(job: TrainingJob, fold_count: int, cells: Sequence[Cell]) -> Iterator[Rates]:
    """Yield the rates for one gamma at a time. A cell whose training fails is omitted."""
    has_gamma = "gamma" in KERNEL_FIELDS.get(job.parameters.kernel, ())
    c_exponents_by_gamma: dict[Exponent, list[Exponent]] = {}
    for log2_c, log2_gamma in cells:
        c_exponents_by_gamma.setdefault(log2_gamma, []).append(log2_c)
    rates: dict[Exponent, float] = {}
    for log2_gamma, c_exponents in c_exponents_by_gamma.items():
        if has_gamma and log2_gamma is not None:
            job, rates = replace(job, parameters=replace(job.parameters, gamma=2.0**log2_gamma)), {}
        rates |= _cross_validate_c_values(
            job, fold_count, [log2_c for log2_c in c_exponents if log2_c not in rates]
        )
        yield {(log2_c, log2_gamma): rates[log2_c] for log2_c in c_exponents if log2_c in rates}


def _cross_validate_c_values(
    job: TrainingJob, fold_count: int, c_exponents: Sequence[Exponent]
) -> dict[Exponent, float]:
    """Return the cross-validation rate for each log2(C), at the job's gamma."""
    svm_type, rates = job.parameters.svm_type, {}
    Cs = [float(job.parameters.C or 1) if log2_c is None else 2.0**log2_c for log2_c in c_exponents]
    # Only the formulations without nu can warm-start each C from the previous solution.
    use_warm_start = svm_type in (SVMType.C_SVC, SVMType.EPSILON_SVR)
    folds = (
        job.train_folds(fold_count, Cs if use_warm_start else ())
        if Cs and svm_type != SVMType.NU_SVR
        else []
    )
    for path_index, (log2_c, C) in enumerate(zip(c_exponents, Cs, strict=True)):
        if svm_type == SVMType.NU_SVR:
            folds = replace(job, parameters=replace(job.parameters, C=C)).train_folds(fold_count)
        try:
            predicted = job.predict_held_out(folds, path_index if use_warm_start else 0)
        except ValueError as error:
            warnings.warn(f"C={C:g} gamma={job.parameters.gamma} failed: {error}", stacklevel=1)
            continue
        rate = (
            np.mean((predicted - job.y) ** 2)
            if svm_type.is_regressor
            else job.compute_accuracy(predicted)
        )
        # Round as the results file does, so that a resumed search has the same ties.
        rates[log2_c] = float(f"{rate:g}")
    return rates


def find_best_cell(rates: Rates, sign: int) -> Cell:
    """Return the cell that maximises `sign * rate`. Ties go to the first gamma, then lowest C."""
    best_rate = max(rates.values(), key=lambda rate: sign * rate)
    tied_cells = [cell for cell, rate in rates.items() if rate == best_rate]
    return min(
        (cell for cell in tied_cells if cell[1] == tied_cells[0][1]), key=lambda cell: cell[0] or 0
    )


def format_rates(rates: Rates) -> str:
    return "".join(
        "".join(
            f"{name}={exponent} "
            for name, exponent in zip(EXPONENT_NAMES, cell, strict=True)
            if exponent is not None
        )
        + f"rate={rate}\n"
        for cell, rate in rates.items()
    )


def make_header(job: TrainingJob, fold_count: int) -> str:
    """Return a line with a hash of the data and of the parameters that determine the rates."""
    X, y = job.dataset.X, job.dataset.y
    parameters = {
        name: value
        for name, value in asdict(job.parameters).items()
        if name not in EXECUTION_PARAMETERS
    }
    inputs = X.data, X.indices, X.indptr, y, repr(parameters), fold_count
    return f"{HEADER_PREFIX}{joblib.hash(inputs)}"


def find_headers(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.startswith(HEADER_PREFIX)]


def _read_lines_under_header(path: str, header: str) -> Iterator[str]:
    """Yield the lines between `header` and the next header."""
    text = read_bytes(path).decode(errors="replace")
    headers = find_headers(text)
    if headers and header not in headers:
        raise ValueError(
            f"{path} is from a search with other data or training options. Omit -resume to start "
            "a new search, and use -out to keep that file."
        )
    if not headers and "rate=" in text:
        warnings.warn(
            f"{path} does not record its data and training options, so its rates are not used. "
            f"If both are unchanged, insert {header!r} as its first line.",
            stacklevel=1,
        )
    is_selected = False
    for line in text.splitlines():
        if line.startswith(HEADER_PREFIX):
            is_selected = line.strip() == header
        elif is_selected:
            yield line


def read_rates(path: str, header: str, reference_cell: Cell) -> Rates:
    """Read the results under `header` that search the same parameters as `reference_cell`.

    Lines without a rate are skipped.
    """
    rates: Rates = {}
    for line in _read_lines_under_header(path, header):
        fields = dict(re.findall(r"(log2[cg]|rate)=(-?\d+\.?\d*(?:e[-+]?\d+)?)", line))
        log2_c, log2_gamma = (
            round(float(fields[name]), EXPONENT_DECIMALS) if name in fields else None
            for name in EXPONENT_NAMES
        )
        if "rate" in fields and (log2_c is None, log2_gamma is None) == (
            reference_cell[0] is None,
            reference_cell[1] is None,
        ):
            if max(abs(log2_c or 0), abs(log2_gamma or 0)) > MAX_EXPONENT:
                raise ValueError(f"{path}: a power of two is out of range in {line[:60]!r}.")
            rates[log2_c, log2_gamma] = float(fields["rate"])
    return rates
