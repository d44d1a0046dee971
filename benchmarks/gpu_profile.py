"""The time of each CUDA kernel in a fit and a prediction. PyTorch's profiler measures it."""

import importlib
import re
from collections import defaultdict

from sklearn.base import clone

from benchmarks import measure

PROFILED_WORKLOADS = (
    "mnist",
    "a9a_C100",
    "clouds_500000",
    "embeddings",
    "500_classes",
    "text_50000",
    "noisy_labels",
    "cod_rna",
)


def profile_call(call):
    """Return the call's wall time, and [seconds, count] for each kernel and each type of copy."""
    profiler = importlib.import_module("torch.profiler")
    with profiler.profile(activities=[profiler.ProfilerActivity.CUDA]) as profile:
        seconds, _ = measure.time_call(call)
    kernels = defaultdict(lambda: [0.0, 0])
    # profile.events() would take longer to build its tree than the calls take.
    for event in profile.profiler.kineto_results.events():
        if event.device_type().name == "CUDA":
            name = re.sub(r"void |\w+::|\(anonymous namespace\)::", "", event.name())
            entry = kernels[re.split(r"[<(]", name)[0].strip()]
            entry[0] += event.duration_ns() / 1e9
            entry[1] += 1
    return {"seconds": seconds, "kernels": dict(kernels)}


def profile_fit_and_predict(estimator, data):
    clone(estimator).fit(data.X_train, data.y_train)  # to warm up
    return {
        "fit": profile_call(lambda: estimator.fit(data.X_train, data.y_train)),
        "predict": profile_call(lambda: estimator.predict(data.X_test)),
    }
