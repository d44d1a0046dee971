"""Plots of search results. matplotlib is imported only when a plot is drawn."""

import importlib
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from cusvm_plates.files import PathLike, atomic_write, require_writable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_ANNOTATED_CELLS = 144


def _import_matplotlib(submodule: str) -> ModuleType:
    try:
        return importlib.import_module(f"matplotlib.{submodule}")
    except ModuleNotFoundError:
        raise ImportError("Plots need matplotlib: install cusvm-plates[plot].") from None


def get_or_create_axes(ax: "Axes | None") -> "Axes":
    return _import_matplotlib("pyplot").subplots(layout="constrained")[1] if ax is None else ax


def draw_grid(
    ax: "Axes | None", Cs: Sequence[float], gammas: Sequence[float], scores: np.ndarray
) -> "Axes":
    """Draw `scores`, of shape (len(Cs), len(gammas)), as a heat map and return the axes."""
    ax = get_or_create_axes(ax)
    # The colour map covers only the scores above the median, which decide the selection.
    image = ax.imshow(scores, vmin=np.nanmedian(scores), origin="lower", aspect="auto")
    for (y, x), score in np.ndenumerate(scores if scores.size <= MAX_ANNOTATED_CELLS else []):
        text_colour = "black" if np.asarray(image.norm(score)) > 0.6 else "white"
        ax.text(x, y, f"{score:.3f}", ha="center", va="center", color=text_colour, size="small")
    ax.set_xticks(range(len(gammas)), [f"{gamma:.3g}" for gamma in gammas])
    ax.set_yticks(range(len(Cs)), [f"{C:.4g}" for C in Cs])
    row, column = divmod(int(np.nanargmax(scores)), len(gammas))
    title = f"Best: {scores[row, column]:.4f} at C={Cs[row]:.4g}, gamma={gammas[column]:.3g}"
    ax.set(xlabel="gamma", ylabel="C", title=title)
    return ax


def create_figure(path: PathLike) -> "Figure":
    """Validate `path` and create a figure. Commands call this before a search, to fail early."""
    require_writable(path)
    if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"The path of a plot must end in .png, .svg or .pdf; got {path}.")
    return _import_matplotlib("figure").Figure(figsize=(8, 5), layout="constrained")


def save_figure(figure: "Figure", path: PathLike) -> None:
    with atomic_write(path) as file:
        figure.savefig(file, format=Path(path).suffix[1:].lower())
