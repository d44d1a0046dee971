"""A reference implementation of HOG in NumPy, with float64 arithmetic."""

import numpy as np
from scipy.ndimage import uniform_filter


def compute_reference_hog(image, bins, cell, signed, local, overall, floor):
    """Return the features, of shape (cell rows, cell columns, bins), and the cell energies."""
    padded = np.pad(image.astype(float), 1, "edge")
    gx, gy = padded[1:-1, 2:] - padded[1:-1, :-2], padded[2:, 1:-1] - padded[:-2, 1:-1]
    bin_width = (2 if signed else 1) * np.pi / bins
    alignment = np.cos(np.arctan2(gy, gx)[..., None] - bin_width * np.arange(bins))
    min_alignment = np.cos(min(bin_width, np.pi))
    votes = (
        np.hypot(gx, gy)[..., None]
        * ((alignment if signed else abs(alignment)) - min_alignment).clip(0)
        / (1 - min_alignment)
    )

    def compute_cell_weights(length):
        centres = (np.arange(length // cell) + 0.5) * cell
        return (1 - abs(np.arange(length) + 0.5 - centres[:, None]) / cell).clip(0) / cell

    histograms = np.einsum(
        "ry,cx,yxb->rcb", *map(compute_cell_weights, image.shape), votes, optimize=True
    )
    energy = histograms.sum(axis=2)
    divisor = local * uniform_filter(energy, 3, mode="nearest") + overall * energy.mean() + floor
    return np.sqrt(histograms / divisor[..., None]), energy
