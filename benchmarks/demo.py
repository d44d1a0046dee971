"""`make demo`: compares GPUSVC with LIBSVM on augmented digits, and then reads plates."""

import itertools
import time

import numpy as np
from cusvm_plates import GPUSVC, PlateReader, generate_photo
from cusvm_plates.files import save_image
from cusvm_plates.plates._drawing import annotate_image
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.svm import SVC

from benchmarks import REPORT_DIRECTORY
from benchmarks.report import format_seconds


def augment_with_shifts(images, labels):
    padded = np.pad(images / 16, ((0, 0), (1, 1), (1, 1)))
    shifted = [padded[:, y : y + 8, x : x + 8] for y, x in itertools.product(range(3), repeat=2)]
    return np.concatenate(shifted).reshape(-1, 64), np.tile(labels, 9)


def fit_and_report(name, model, X, y, X_test, y_test):
    start = time.perf_counter()
    model.fit(X, y)
    fit_end = time.perf_counter()
    predicted = model.predict(X_test)
    fit_seconds, predict_seconds = fit_end - start, time.perf_counter() - fit_end
    print(
        f"{name:8} fit {format_seconds(fit_seconds):>8}   "
        f"predict {format_seconds(predict_seconds):>8}   "
        f"accuracy {np.mean(predicted == y_test):.2%}"
    )
    return fit_seconds, predict_seconds, predicted


def compare_with_libsvm():
    digits = load_digits()
    train_images, test_images, y, y_test = train_test_split(
        digits.images, digits.target, random_state=0
    )
    data = *augment_with_shifts(train_images, y), *augment_with_shifts(test_images, y_test)
    print(f"Handwritten digits: {len(data[0])} to train on, {len(data[2])} to test")
    model = GPUSVC(C=10).fit(*data[:2])  # This excludes GPU start-up from the timed fit.
    gpusvc_result, libsvm_result = (
        fit_and_report("GPUSVC", model, *data),
        fit_and_report("LIBSVM", SVC(C=10, cache_size=1000), *data),
    )
    print(f"Device: {model.device_}")
    gpusvc_fit, gpusvc_predict, gpusvc_labels = gpusvc_result
    libsvm_fit, libsvm_predict, libsvm_labels = libsvm_result
    fit_ratio, predict_ratio = libsvm_fit / gpusvc_fit, libsvm_predict / gpusvc_predict
    print(f"Speed-up: fit {fit_ratio:.0f}x, predict {predict_ratio:.0f}x")
    print(f"Agreement: {np.mean(gpusvc_labels == libsvm_labels):.2%} of predictions are LIBSVM's")


def read_synthetic_image():
    image, expected_plates = generate_photo(["blue", "green", "police", "two_row"])
    plates = PlateReader().read(image)
    texts = ", ".join(plate.text for plate in expected_plates)
    print(f"\nA generated photo shows {texts}. The reader finds:")
    for plate in plates:
        print(f"  {plate.text} ({plate.colour}, confidence {plate.confidence:.3f})")
    REPORT_DIRECTORY.mkdir(exist_ok=True)
    save_image(REPORT_DIRECTORY / "demo.png", annotate_image(image, plates))
    print(f"Saved {REPORT_DIRECTORY / 'demo.png'}")


if __name__ == "__main__":
    compare_with_libsvm()
    read_synthetic_image()
