"""Sample objects of every class that users can pickle or save, and their outputs.

To record a release, run `python -m tests.compatibility.samples tests/fixtures/release_NAME.zip`
with that release installed. This module therefore uses only the documented interface.
"""

import dataclasses
import json
import pickle
import sys
import tempfile
import zipfile
from pathlib import Path

import cusvm_plates as cp
import cv2
import numpy as np
import scipy.sparse
from cusvm_plates.optimize import FruitFly, GeneticAlgorithm, ParticleSwarm
from sklearn.base import BaseEstimator
from sklearn.datasets import load_iris
from sklearn.metrics.pairwise import linear_kernel

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"
X, y = (array[::3] for array in load_iris(return_X_y=True))
SIZES = [[4, 1.7, 1.4], [4.8, 1.9, 1.6], [7, 2.2, 2.6], [8, 2.4, 3], [12, 2.5, 3.8]]
OPTIMIZERS = (ParticleSwarm, FruitFly, GeneticAlgorithm)
LOADERS = {
    "svm": cp.load,
    "plates": cp.PlateReader,
    "sizes": cp.VehicleSizeClassifier.load,
    "types": cp.VehicleTypeClassifier.load,
    "pictures": cp.VehicleImageClassifier.load,
}


def make_masks():
    """Return four vehicle masks that do not depend on the package's generators."""
    masks = np.zeros((4, 60, 120), np.uint8)
    for index, mask in enumerate(masks):
        mask[30:50, 10:110] = mask[20 - 4 * index : 30, 40 - 8 * index : 80] = 255
    return list(masks)


def make_images():
    return [cv2.GaussianBlur(mask, (5, 5), 0) for mask in make_masks()]


def make_stereo_pair(rig):
    """Return a small view of a textured road with one upright rectangle on it."""
    left = np.random.default_rng(0).integers(256, size=(120, 240), dtype=np.uint8)
    left = cv2.GaussianBlur(left, (3, 3), 0)
    right = np.array([np.roll(row, -max(index - 40, 0) // 4) for index, row in enumerate(left)])
    right[50:96, 116:176] = left[50:96, 130:190]
    return cp.StereoPair(left, right, rig)


def score_points(points):
    return -np.abs(points - 2).sum(axis=1)


def make_estimators():
    ranges = {"C": (0.1, 10.0, "log")}
    swarm_search = cp.SwarmSearchCV(cp.GPUSVC(), ranges, n_particles=3, n_rounds=2, cv=2)
    estimators = {
        "svc": cp.GPUSVC(probability=True, random_state=0),
        "tree": cp.GPUSVC(multiclass="tree"),
        "ovr": cp.GPUSVC(multiclass="ovr", kernel="chi2"),
        "callable": cp.GPUSVC(kernel=linear_kernel),
        "nusvc": cp.GPUNuSVC(),
        "svr": cp.GPUSVR(kernel="linear"),
        "nusvr": cp.GPUNuSVR(),
        "one_class": cp.GPUOneClassSVM(),
        "svdd": cp.GPUSVDD(),
        "grid": cp.GPUSVCCV(Cs=2, gammas=2, cv=2),
        "regression_grid": cp.GPUSVRCV(Cs=2, gammas=2, cv=2),
        "swarm_search": swarm_search,
        "rbf_network": cp.RBFNetworkClassifier(random_state=0),
    }
    fitted = {name: estimator.fit(X, y) for name, estimator in estimators.items()}
    return fitted | {"sparse": cp.GPUSVC().fit(scipy.sparse.csr_array(X), y)}


def make_samples(image):
    """Return the sample objects by name. `image` shows one plate."""
    vehicle_types = ["car", "car", "none", "none"]
    reader = cp.PlateReader(FIXTURE_DIRECTORY / "small_v1.plates", threshold=0.1)
    image_classifier = cp.VehicleImageClassifier().fit(make_images(), vehicle_types)
    size_classifier = cp.VehicleSizeClassifier().fit(SIZES)
    rig = cp.StereoRig.rectified(200, 0.4, (120, 40))
    stereo_pair = make_stereo_pair(rig)
    estimators = make_estimators()
    return estimators | {
        "class_tree": estimators["tree"].tree_,
        "hog": cp.HOG(cell_size=20).fit(np.array(make_images())),
        "moments": cp.BoundaryMoments().fit(make_masks()),
        "profile": cp.ShapeProfile().fit(make_masks()),
        "reader": reader,
        "plate": reader.read(image)[0],
        "explanation": reader.explain(image),
        "image_classifier": image_classifier,
        "type_classifier": cp.VehicleTypeClassifier.load(FIXTURE_DIRECTORY / "svm_v1.types"),
        "moment_classifier": cp.VehicleTypeClassifier.load(FIXTURE_DIRECTORY / "moments_v1.types"),
        "size_classifier": size_classifier,
        "size_verdict": size_classifier.judge(SIZES)[0],
        "stereo_rig": rig,
        "stereo_pair": stereo_pair,
        "vehicle_size": cp.VehicleSize(4.5, None, 1.5, 12.0),
        "video_reader": cp.VideoReader(reader, image_classifier),
        "record": next(iter(cp.VideoReader().read(cp.generate_traffic(["京A12345"])))),
        "image_error": cp.ImageError("damaged"),
        "video_error": cp.VideoError("damaged"),
        **{cls.__name__: cls([(-5, 5)], 4, seed=0).maximize(score_points, 2) for cls in OPTIMIZERS},
    }


def compute_output(sample, image):
    """Return what `sample` computes or holds, as values that JSON can store."""
    match sample:
        case cp.PlateReader():
            return [compute_output(plate, image) for plate in sample.read(image)]
        case cp.Plate():
            return [sample.text, sample.colour, [item.text for item in sample.characters]]
        case cp.VideoReader():
            return [record.plate for record in sample.read([image] * 20)]
        case cp.StereoPair():
            return dataclasses.asdict(sample.measure((130, 50, 190, 96)))
        case cp.StereoRig():
            return [sample.left.matrix.tolist(), sample.translation.tolist()]
        case cp.SizeVerdict():
            return sample._asdict()
        case cp.VehicleRecord() | cp.VehicleSize():
            return dataclasses.asdict(sample)
        case cp.VehicleImageClassifier():
            return sample.decision_function(make_images()).tolist()
        case cp.VehicleTypeClassifier():
            return sample.predict(make_masks()).tolist()
        case cp.VehicleSizeClassifier():
            return [verdict._asdict() for verdict in sample.judge(SIZES)]
        case cp.HOG():
            return sample.transform(np.array(make_images()[:1])).tolist()
        case cp.BoundaryMoments() | cp.ShapeProfile():
            return sample.transform(make_masks()[:1]).tolist()
        case BaseEstimator():
            methods = [
                m for m in ("predict", "decision_function", "predict_proba") if hasattr(sample, m)
            ]
            return {method: getattr(sample, method)(X[::5]).tolist() for method in methods}
        case ParticleSwarm() | FruitFly() | GeneticAlgorithm():
            history = pickle.loads(pickle.dumps(sample)).maximize(score_points, 2).history
            return [iteration.population.tolist() for iteration in history]
        case cp.ClassTree() | Exception():
            return str(sample)
    return [compute_output(plate, image) for plate in sample.plates]  # the result of `explain`


def write_release(path):
    """Write the samples' pickle, their model files and their outputs into one ZIP file."""
    _, jpeg = cv2.imencode(".jpg", cp.generate_photo(["京A12345"], size=(320, 200))[0])
    image = cv2.imdecode(jpeg, cv2.IMREAD_COLOR)
    samples = make_samples(image)
    formats = dict.fromkeys(["svc", "tree", "ovr", "nusvc", "svr", "nusvr", "one_class"], "svm")
    formats |= {"svdd": "svm", "sparse": "svm", "reader": "plates", "size_classifier": "sizes"}
    formats |= {"type_classifier": "types", "image_classifier": "pictures"}
    outputs = {name: compute_output(sample, image) for name, sample in samples.items()}
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_LZMA) as archive,
        tempfile.TemporaryDirectory() as directory,
    ):
        archive.writestr("photo.jpg", jpeg.tobytes())
        archive.writestr("samples.pickle", pickle.dumps(samples))
        archive.writestr("outputs.json", json.dumps(outputs))
        for name, file_format in formats.items():
            model_path = Path(directory, f"{name}.{file_format}")
            (samples[name].model if file_format == "plates" else samples[name]).save(model_path)
            archive.write(model_path, f"models/{model_path.name}")


if __name__ == "__main__":
    write_release(sys.argv[1])
