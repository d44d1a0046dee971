"""Benchmarks of HOG, the character SVM and the plate reader on real data."""

import sys
import time

import cv2
import numpy as np
import pytest
from cusvm_plates import GPUSVC, HOG, PlateReader, generate_photo
from cusvm_plates.plates import PLATE_TYPES, evaluate_reader, load_labelled_images
from skimage.feature import hog
from sklearn.model_selection import train_test_split
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from benchmarks.baseline_reader import get_baseline_python, start_timing_worker
from benchmarks.measure import fit_and_predict, get_executable_path, measure_best_time, time_command
from benchmarks.plate_dataset import (
    DEGRADATIONS,
    PLATES_DIRECTORY,
    compute_accuracy,
    load_validation_set,
    replace_plates_with_distractors,
)
from benchmarks.report import format_seconds
from benchmarks.workloads import Split

pytestmark = pytest.mark.skipif(
    not PLATES_DIRECTORY.exists(), reason=f"the real photos are not in {PLATES_DIRECTORY}"
)


@pytest.fixture
def characters(quick):
    with np.load(PLATES_DIRECTORY / "chars.npz") as file:
        return file["images"][:: 1 + 4 * quick], file["labels"][:: 1 + 4 * quick]


@pytest.fixture
def single_thread():
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        yield


def test_hog_speed_against_scikit_image(characters, report):
    images = characters[0][:10_000]

    def compute_rows():
        baseline_seconds = measure_best_time(
            lambda: [hog(image, 9, (4, 4), (1, 1)) for image in images]
        )[0]
        hog_seconds = measure_best_time(
            lambda: HOG(bins=9, signed=False, device="cpu", n_jobs=1).transform(images)
        )[0]
        return [
            {
                "images": len(images),
                "HOG": format_seconds(hog_seconds),
                "scikit-image": format_seconds(baseline_seconds),
                "speed-up": f"{baseline_seconds / hog_seconds:.0f}x",
            }
        ]

    report("HOG on one thread", compute_rows)


def test_character_svm_speed_against_libsvm(characters, report):
    X, X_test, y, y_test = train_test_split(
        HOG().transform(characters[0]), characters[1], random_state=0
    )
    strategies = {"one-vs-one": "ovo", "one-vs-rest": "ovr", "tree": "tree"}

    def make_row(name, result, fit, predict):
        percentage = f"{np.mean(result.predicted == y_test):.2%}"
        return {"classifier": name, "accuracy": percentage, "fit": fit, "predict": predict}

    def compute_rows():
        libsvm_result = fit_and_predict(SVC(C=10, cache_size=4000), Split(X, y, X_test, y_test))
        rows = [make_row("LIBSVM", libsvm_result, *map(format_seconds, libsvm_result.times))]
        for name, multiclass in strategies.items():
            model = GPUSVC(C=10, device="cpu", multiclass=multiclass)
            result = fit_and_predict(model, Split(X, y, X_test, y_test))
            ratios = (f"{ratio:.0f}x" for ratio in libsvm_result.times / result.times)
            rows.append(make_row(f"`GPUSVC`, {name}", result, *ratios))
        return rows

    report("Real characters", compute_rows)


def time_reader(read, images):
    """Return the plates of each image, and the median time per image of the fastest pass."""
    medians = []

    def run_pass():
        results, times = [], []
        for image in images:
            start = time.perf_counter()
            results.append(read(image))
            times.append(time.perf_counter() - start)
        medians.append(np.median(times))
        return results

    return measure_best_time(run_pass)[1], format_seconds(min(medians))


def load_samples_and_images(name, quick):
    samples = load_validation_set("street" if name in [*DEGRADATIONS, "no plate"] else name)
    samples = (samples + load_validation_set("scenes") * (name == "no plate"))[:: 1 + 4 * quick]
    transform = (DEGRADATIONS | {"no plate": replace_plates_with_distractors}).get(
        name, lambda sample: sample.image
    )
    return samples, list(map(transform, samples))


@pytest.mark.parametrize("name", ["street", "scenes", "wild", "rare", "foreign"])
def test_reader_correct_and_false_reading_counts(name, report):
    def compute_rows():
        result = evaluate_reader(
            PlateReader(device="cpu"), load_labelled_images(PLATES_DIRECTORY / name / "val"), False
        )
        counts = {
            "plates": result.plate_count,
            "right": result.correct_count,
            "false": result.false_reading_count,
        }
        return [
            {
                "photos": f"{name} ({result.positive_image_count + result.negative_image_count})",
                **counts,
            }
        ]

    report("Every plate, and every false reading", compute_rows)


@pytest.mark.parametrize("name", ["street", "scenes", "wild", "no plate", "foreign"])
def test_reader_speed_against_baseline(name, quick, report):
    _, images = load_samples_and_images(name, quick)

    def compute_rows():
        with (
            start_timing_worker(get_baseline_python()) as time_baseline,
            start_timing_worker([sys.executable]) as time_current,
        ):
            passes = [
                [(time_baseline(image), time_current(image)) for image in images] for _ in range(2)
            ]
        baseline_seconds, current_seconds = np.median(np.min(passes, axis=0), axis=0)
        times = {
            "0b94440": format_seconds(baseline_seconds),
            "now": format_seconds(current_seconds),
            "speed-up": f"{baseline_seconds / current_seconds:.2f}x",
        }
        return [{"photos": f"{name} ({len(images)})", **times}]

    report("The median time of a photo, against commit 0b94440", compute_rows)


@pytest.mark.parametrize("name", ["street", "scenes", "crops", *DEGRADATIONS, "no plate"])
def test_reader_single_thread_accuracy_and_latency(name, quick, single_thread, report):
    samples, images = load_samples_and_images(name, quick)

    def compute_rows():
        row = {"photos": f"{name} ({len(samples)})"}
        for pipeline in ("default", "classic"):
            reader = PlateReader(pipeline=pipeline, device="cpu")
            read = (
                reader.read
                if name != "crops"
                else lambda crop, reader=reader: [*filter(None, [reader.read_crop(crop)])]
            )
            results, median = time_reader(read, images)
            correct_fraction = (
                np.mean([not plates for plates in results])
                if name == "no plate"
                else compute_accuracy(samples, results)
            )
            row |= {f"{pipeline}: right": f"{correct_fraction:.1%}", f"{pipeline}: median": median}
        return [row]

    report("The reader on one thread", compute_rows)


def test_reader_accuracy_on_synthetic_plates(quick, report):
    def measure_accuracy(plate_type):
        cases = [
            generate_photo([plate_type], size=(480, 320), seed=seed)
            for seed in range(1000, 1030 if quick else 1300)
        ]
        result = PlateReader(device="cpu").read_batch(image for image, _ in cases)
        pairs = zip(result, cases, strict=True)
        is_correct = [
            [plate.text for plate in plates] == [expected.text]
            for plates, (_, (expected,)) in pairs
        ]
        return f"{np.mean(is_correct):.1%}"

    report(
        "Generated plates",
        lambda: [{plate_type: measure_accuracy(plate_type) for plate_type in PLATE_TYPES}],
    )


def test_read_command_wall_time(report):
    def time_read(path):
        return format_seconds(time_command(get_executable_path("cusvm-plates"), "read", path))

    directory = PLATES_DIRECTORY / "scenes" / "val"
    title = "cusvm-plates read, from start to exit"
    report(
        title,
        lambda: [
            {
                "one photo": time_read(directory / "00000.jpg"),
                "157 photos": time_read(directory),
            }
        ],
    )
