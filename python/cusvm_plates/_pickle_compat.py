"""Migrations for the pickles of earlier releases.

Commits 0b94440 and 8a8a870 pickled classes under their private modules. `MOVED` lists those modules
that no longer exist. The `migrate_*` functions convert the state of classes whose attributes have
changed. Names are resolved on use, so that this module imports none of the packages.
"""

import functools
import pkgutil
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

type State = dict[str, Any]

# For each former module, the current "module:name" of each name that pickles took from it.
MOVED = {
    "_archive": {"Archive": "files:Archive"},
    "engine._model_file": {"model_from_state": "engine:model_from_state"},
    "optimize._base": {"Round": "optimize:Iteration"},
    "plates._gallery": {"Descriptor": "plates:Descriptor"},
    "svm._reading": {"StoredClassifier": "_pickle_compat:StoredClassifier"},
    "svm._search": {"GPUSVCCV": "tuning:GPUSVCCV", "GPUSVRCV": "tuning:GPUSVRCV"},
    "svm._tree": {"ClassTree": "engine:ClassTree"},
    "vehicles._depth": {"Cloud": "vehicles:PointCloud", "Rectifier": "vehicles:Rectifier"},
    "video._opening": {"VideoError": "video:VideoError"},
}
RENAMED_OPTIMIZER_ATTRIBUTES = {
    "random": "rng",
    "_best": "_best_point",
    "_own_best": "_personal_best",
    "_own_scores": "_personal_best_scores",
}


def _resolve(name: str) -> Callable[..., Any]:
    return pkgutil.resolve_name(f"cusvm_plates.{name}")


def _resolve_moved(locations: dict[str, str], name: str) -> object:
    if name not in locations:
        raise AttributeError(name)
    return _resolve(locations[name])


def register_moved_modules() -> None:
    for name, locations in MOVED.items():
        module = sys.modules[f"cusvm_plates.{name}"] = ModuleType(f"cusvm_plates.{name}")
        vars(module)["__getattr__"] = functools.partial(_resolve_moved, locations)


class StoredClassifier:
    """A plate reader's SVM at 0b94440. It is unpickled as the `Model` that its archive holds."""

    def __setstate__(self, state: State) -> None:
        model = _resolve("engine:model_from_archive")(state["archive"])
        vars(self).update(vars(model))
        self.__class__ = model.__class__


def migrate_svm_state(svm_type: object, state: State) -> State:
    """Replace the fitted attributes that 0b94440 pickled by the state of a `Model`."""
    if "_made" not in state:
        return state
    archive = _resolve("svm:archive_from_attributes")(svm_type, state)
    kept_keys = ("_X_fit", "n_features_in_", "feature_names_in_", "_metadata_request")
    return {
        key: value
        for key, value in state.items()
        if key in kept_keys or "_" not in (key[0], key[-1])
    } | {"_model": vars(archive)}


def migrate_plate_model(model: Any) -> None:
    """Upgrade a `PlateModel` of 0b94440, which has no catalogue, as a file of version 1 is."""
    if "catalogue" not in vars(model):
        model.catalogue = _resolve("plates:get_v1_catalogue")()
        model.upgrade_from_v1()


def migrate_optimizer_state(state: State) -> State:
    return {RENAMED_OPTIMIZER_ATTRIBUTES.get(key, key): value for key, value in state.items()}
