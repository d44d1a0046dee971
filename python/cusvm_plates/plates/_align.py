"""Alignment of quads to plate corners, by a cascade of linear regressions on HOG features."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import zip_longest

import numpy as np

from cusvm_plates._public import set_module
from cusvm_plates.engine import CPU
from cusvm_plates.features import HogSpec
from cusvm_plates.plates._image_batch import Descriptor, ImageBatch, Windows
from cusvm_plates.plates._kinds import Catalogue, Family

# The coarse stages run on every proposal. They are cheap, and do not depend on the layout or,
# because their gradients are unsigned, on the ink polarity.
_UNSIGNED_HOG = HogSpec(bins=6, cell=6, signed=False)
COARSE_STAGES = (
    Descriptor(78, 42, _UNSIGNED_HOG, (0.22, 0.6)),
    Descriptor(84, 36, _UNSIGNED_HOG, (0.13, 0.32)),
    Descriptor(90, 36, _UNSIGNED_HOG, (0.1, 0.25)),
)
FINE_STAGES = (
    Descriptor(120, 48, HogSpec(bins=8, cell=6), (0.15, 0.35)),
    Descriptor(132, 48, HogSpec(bins=8, cell=6), (0.1, 0.22)),
    Descriptor(144, 48, HogSpec(bins=8, cell=6), (0.05, 0.1)),
    Descriptor(144, 42, HogSpec(bins=8, cell=6), (0.02, 0.03)),
)
SHAPE_NAMES = ("wide", "tall")  # also the names of the coarse cascades


def get_cascade_name(family: Family, *, fine: bool) -> str:
    """Each layout has a fine cascade, and each plate shape has a coarse one."""
    return family.layout.name if fine else SHAPE_NAMES[family.layout.is_tall]


def get_cascades(catalogue: Catalogue) -> dict[str, tuple[Descriptor, ...]]:
    return {
        get_cascade_name(family, fine=fine): FINE_STAGES if fine else COARSE_STAGES
        for fine in (False, True)
        for family in catalogue.families
    }


def apply_regression(quads: np.ndarray, features: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Move `quads` (n, 4, 2) by the offsets that one stage predicts from `features` (n, d).

    `weights` (d + 1, 8) has a column for each corner coordinate, and the bias in its last row.
    """
    return np.asarray(CPU.apply_regression_step(quads, features, weights))


def make_pass_through_rejectors() -> dict[str, list[np.ndarray]]:
    """Return all-zero rejectors, which accept every window."""
    return {
        name: [np.zeros(stage.feature_count + 1, np.float32) for stage in COARSE_STAGES]
        for name in SHAPE_NAMES
    }


@set_module("cusvm_plates.plates")
@dataclass
class Aligner:
    weights: dict[str, list[np.ndarray]]  # the regression weights by cascade name and stage
    # The rejectors: a linear SVM on the features of each coarse stage, with the bias last. Most
    # proposals are not plates, and score below zero at the first or the second stage.
    gates: dict[str, list[np.ndarray]] = field(default_factory=make_pass_through_rejectors)

    def align_windows[W: Windows](
        self,
        catalogue: Catalogue,
        batch: ImageBatch,
        windows: W,
        *,
        fine: bool,
        score_offsets: np.ndarray | None = None,
    ) -> W:
        """Run the fine or the coarse cascade of each window's family.

        If `score_offsets` (n,) is given, a window is dropped when a rejector's score plus its
        offset is negative. Otherwise all windows are returned.
        """
        aligned_quads, rows_by_cascade = windows.quads.copy(), defaultdict(list)
        is_kept = np.zeros(len(windows), bool)
        for row, family_index in enumerate(windows.family_indices.tolist()):
            name = get_cascade_name(catalogue.families[family_index], fine=fine)
            rows_by_cascade[name].append(row)
        is_inverted = catalogue.dark_ink[windows.family_indices]
        offsets = np.full(len(windows), np.inf) if score_offsets is None else score_offsets
        for name, cascade_rows in rows_by_cascade.items():
            rows, descriptors = np.array(cascade_rows), FINE_STAGES if fine else COARSE_STAGES
            stages = zip_longest(descriptors, self.weights[name], self.gates.get(name, ()))
            kept_indices, quads = batch.align_quads(
                stages,
                windows.image_indices[rows],
                aligned_quads[rows],
                is_inverted[rows],
                offsets[rows],
            )
            rows = rows[kept_indices]
            aligned_quads[rows], is_kept[rows] = quads, True
        windows = replace(windows, quads=aligned_quads)
        return windows if score_offsets is None else windows[is_kept]
