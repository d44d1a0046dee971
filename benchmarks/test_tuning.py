"""Times the hyperparameter searches, and compares all character classifiers."""

import os

import numpy as np
import pytest
from cusvm_plates import GPUSVC, GPUSVCCV, HOG, PlateReader, RBFNetworkClassifier, SwarmSearchCV
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from benchmarks.measure import (
    BASELINES,
    fit_and_predict,
    make_estimators,
    measure_best_time,
    time_call,
)
from benchmarks.parametrize import parametrize_workloads
from benchmarks.plate_dataset import PLATES_DIRECTORY, compute_accuracy, load_validation_set
from benchmarks.report import format_seconds
from benchmarks.synthetic_workloads import make_torchkm_mixture
from benchmarks.workloads import Split, get_workloads

needs_characters = pytest.mark.skipif(
    not PLATES_DIRECTORY.exists(), reason=f"no characters in {PLATES_DIRECTORY}"
)
TRAIN_CHARACTER_COUNT = 5890  # as in Yang and Zhang's paper
COMPARISON_TITLE = "Character classifiers compared"
CLASSIFIERS = {
    "k-NN": KNeighborsClassifier(3),
    "back-propagation": MLPClassifier(early_stopping=False, max_iter=60, random_state=0),
    "LIBSVM, untuned": SVC(decision_function_shape="ovo"),
    "GPUSVC, one-vs-one": GPUSVC(decision_function_shape="ovo", device="cpu"),
    "GPUSVC, one-vs-rest": GPUSVC(multiclass="ovr", device="cpu"),
    "GPUSVC, tree": GPUSVC(multiclass="tree", device="cpu"),
    "RBF network, common width": RBFNetworkClassifier(widths="common"),
    "RBF network, evolved widths": RBFNetworkClassifier(generations=10, random_state=0),
}
# By row count: the times that TorchKM's authors measured on their GPU, for TorchKM and ThunderSVM.
PUBLISHED_SECONDS = {10_000: (37.7, 279.4), 20_000: (129.3, 580.8)}


@parametrize_workloads(get_workloads("satimage", "usps", "a9a"))
def test_grid(workload, quick, report):
    X, y, _, _ = workload.limit_rows(1000 if quick else 10_000).load()
    grid = {
        "C": workload.parameters["C"] * 4.0 ** np.arange(-3, 3),
        "gamma": workload.parameters["gamma"] * 2.0 ** np.arange(-3, 3),
    }

    def measure_rows():
        cusvm_seconds, cusvm_search = measure_best_time(
            lambda: GPUSVCCV(Cs=grid["C"], gammas=grid["gamma"], device="cpu", refit=False).fit(
                X, y
            )
        )

        def time_grid_search(estimator, n_jobs=None):
            return time_call(
                lambda: GridSearchCV(estimator, grid, refit=False, n_jobs=n_jobs).fit(X, y)
            )

        libsvm, core_count = make_estimators("LIBSVM", workload)[0], os.cpu_count()
        # LIBSVM is single-threaded, so its search uses one process for each core.
        baseline, (baseline_seconds, libsvm_search) = "LIBSVM", time_grid_search(libsvm, core_count)
        # Search with intelex only if its single fit suggests that it is faster.
        if "intelex" in BASELINES:
            fit_times = {
                model: time_call(lambda model=model: model.fit(X, y))[0]
                for model in make_estimators("intelex", workload)
            }
            if min(fit_times.values()) < time_call(lambda: libsvm.fit(X, y))[0] / core_count:
                baseline_seconds, baseline = min(
                    (baseline_seconds, baseline),
                    (time_grid_search(min(fit_times, key=fit_times.get))[0], "intelex"),
                )
        grid_search_seconds, _ = time_grid_search(GPUSVC(device="cpu"))
        speed_up = f"{baseline_seconds / cusvm_seconds:.0f}x ({baseline})"
        difference = abs(
            libsvm_search.cv_results_["mean_test_score"] - cusvm_search.scores_.ravel()
        ).max()
        return [
            {
                "workload": workload.name,
                "rows": len(y),
                "`GPUSVCCV`": format_seconds(cusvm_seconds),
                "over `GridSearchCV(GPUSVC())`": f"{grid_search_seconds / cusvm_seconds:.1f}x",
                "over `GridSearchCV` with the faster peer": speed_up,
                "difference": f"{difference:.4f}",
            }
        ]

    report("Tuning", measure_rows)


@pytest.mark.parametrize("row_count", PUBLISHED_SECONDS)
def test_torchkm_protocol(row_count, quick, report):
    """Time ten folds for each of 50 values of C, and the refit with the best value."""
    X, y = make_torchkm_mixture(row_count // 20 if quick else row_count)
    Cs = 1 / (2 * len(y) * np.geomspace(1000, 0.001, 50))
    search = GPUSVCCV(Cs=Cs, gammas=[1 / (2 * X.shape[1])], cv=10, device="cpu")

    def measure_rows():
        elapsed, _ = time_call(lambda: search.fit(X, y))
        row = {"rows": len(y), "`GPUSVCCV` on the CPU": format_seconds(elapsed)}
        row["best accuracy"] = f"{search.best_score_:.2%}"
        names = "TorchKM, published", "ThunderSVM, published"
        published = zip(names, map(format_seconds, PUBLISHED_SECONDS[row_count]), strict=True)
        return [row if quick else row | dict(published)]

    report("TorchKM's protocol", measure_rows)


@pytest.fixture
def characters():
    with np.load(PLATES_DIRECTORY / "chars.npz") as file:
        order = np.random.default_rng(0).permutation(len(file["labels"]))
        return file["images"][order], file["labels"][order]


@pytest.fixture
def split(characters, quick):
    row_count = 1000 if quick else TRAIN_CHARACTER_COUNT
    (X, X_test), (y, y_test) = (np.split(array, [row_count]) for array in characters)
    return Split(X, y, X_test, y_test)


def evaluate_classifier(name, pipeline, split, search=""):
    result = fit_and_predict(pipeline, split)
    samples = load_validation_set("street") + load_validation_set("scenes")
    reader = PlateReader(classifier=result.model[-1], threshold=0, device="cpu")
    plate_accuracy = compute_accuracy(
        samples, reader.read_batch(sample.image for sample in samples)
    )
    row = {"classifier": name, "characters": f"{np.mean(result.predicted == split.y_test):.2%}"}
    row |= {
        "fit": format_seconds(result.fit_seconds),
        "predict": format_seconds(result.predict_seconds),
    }
    return [row | {"whole plates": f"{plate_accuracy:.1%}", "search": search}]


@needs_characters
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifier(name, split, report):
    report(
        COMPARISON_TITLE,
        lambda: evaluate_classifier(name, make_pipeline(HOG(), CLASSIFIERS[name]), split),
    )


@needs_characters
@pytest.mark.parametrize("swarm", ["particle", "fruit_fly"])
def test_swarm(swarm, split, quick, report):
    pipeline = make_pipeline(HOG(), GPUSVC(device="cpu"))
    ranges = {
        "hog__bins": (1, 36),
        "gpusvc__C": (0.1, 100.0, "log"),
        "gpusvc__gamma": (0.01, 1.0, "log"),
    }
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    options = {"cv": folds, "n_rounds": 2 if quick else 10, "refit": False, "random_state": 0}
    search = SwarmSearchCV(pipeline, ranges, swarm=swarm, **options)

    def measure_rows():
        elapsed, _ = time_call(lambda: search.fit(split.X_train, split.y_train))
        settings = "{} bins, C {:.3g}, gamma {:.3g}".format(*search.best_params_.values())
        pipeline.set_params(**search.best_params_)
        return evaluate_classifier(
            f"SVM tuned by {swarm}", pipeline, split, f"{format_seconds(elapsed)}: {settings}"
        )

    report(COMPARISON_TITLE, measure_rows)


@needs_characters
def test_speed_up_by_size(characters, report):
    features, labels = HOG().transform(characters[0]), characters[1]

    def measure_row(row_count):
        data = Split(features[:row_count], labels[:row_count], features[-2000:], labels[-2000:])
        models = SVC(C=10, cache_size=2000), GPUSVC(C=10, device="cpu")
        baseline_times, cusvm_times = (fit_and_predict(model, data).times for model in models)
        fit_speed_up, predict_speed_up = (f"{ratio:.0f}x" for ratio in baseline_times / cusvm_times)
        return {"training characters": row_count, "fit": fit_speed_up, "predict": predict_speed_up}

    report(
        "Speed-up over LIBSVM by size",
        lambda: [measure_row(row_count) for row_count in (500, 2000, 10_000)],
    )


@needs_characters
def test_rbf_networks_on_20_samples(characters, report):
    is_alphanumeric = characters[1] < "z"
    features, labels = (
        HOG().transform(characters[0][is_alphanumeric]),
        characters[1][is_alphanumeric],
    )

    def score_network(widths, seed):
        rng, is_train = np.random.default_rng(seed), np.zeros(len(labels), bool)
        for label in np.unique(labels):
            is_train[rng.choice(np.flatnonzero(labels == label), 20, replace=False)] = True
        model = RBFNetworkClassifier(widths=widths, random_state=seed).fit(
            features[is_train], labels[is_train]
        )
        return model.score(features[~is_train], labels[~is_train])

    def measure_row(widths):
        scores = [score_network(widths, seed) for seed in range(5)]
        return {
            "widths": widths,
            "mean": f"{np.mean(scores):.2%}",
            "five seeds": f"{min(scores):.2%} to {max(scores):.2%}",
        }

    report(
        "RBF networks on 20 letters or digits a class",
        lambda: [measure_row("common"), measure_row("evolved")],
    )
