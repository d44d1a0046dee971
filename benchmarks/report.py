"""Formats the tables and the chart that the docs show."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

Row = Mapping[str, object]


@dataclass(frozen=True)
class SpeedUp:
    """The speed-up over the faster baseline on one real workload. Arrays are (fit, predict)."""

    workload: str
    group: str
    ratios: np.ndarray
    avx2_ratios: np.ndarray | None  # None unless the CPU has a wider instruction set
    has_all_baselines: bool


def format_table(rows: Sequence[Row]) -> str:
    """Return a Markdown table whose columns are the keys of `rows`."""

    def format_line(cells: Iterable[object]) -> str:
        return f"| {' | '.join(map(str, cells))} |"

    column_names = list(dict.fromkeys(name for row in rows for name in row))
    body = (format_line(row.get(name, "") for name in column_names) for row in rows)
    return "\n".join([format_line(column_names), "|---" * len(column_names) + "|", *body])


def format_seconds(value: float) -> str:
    value = float(f"{value:.3g}")
    return f"{value:g} s" if value >= 1 else f"{1000 * value:.3g} ms"


def format_ratios(ratios: Iterable[float]) -> str:
    return ", ".join(f"{ratio:.1f}x" for ratio in ratios)


def format_shape(X: np.ndarray) -> str:
    return "{} × {}".format(*X.shape)


def compute_geometric_mean(values: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    return np.exp(np.mean(np.log(values), axis=0))


def summarize_speed_ups(speed_ups: Sequence[SpeedUp]) -> list[Row]:
    """Return rows of geometric means, over all real workloads and over each group of them."""
    groups = {"all real ones": list(speed_ups)}
    if (with_all_baselines := [s for s in speed_ups if s.has_all_baselines]) != groups[
        "all real ones"
    ]:
        groups["those that intelex can run"] = with_all_baselines
    for speed_up in speed_ups:
        groups.setdefault(speed_up.group.lower(), []).append(speed_up)

    def make_row(name: str, group: list[SpeedUp]) -> Row:
        ratios = np.array([s.ratios for s in group])
        fit, predict = compute_geometric_mean(ratios)
        cells = {"workloads": f"{name} ({len(group)})", "fit": f"{fit:.1f}x"}
        cells |= {"predict": f"{predict:.1f}x", "least": format_ratios(ratios.min(axis=0))}
        if avx2_ratios := [s.avx2_ratios for s in group if s.avx2_ratios is not None]:
            cells["with AVX2"] = format_ratios(compute_geometric_mean(avx2_ratios))
        return cells

    return [make_row(name, group) for name, group in groups.items() if group]


def draw_chart(speed_ups: Sequence[SpeedUp], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1 + 0.2 * len(speed_ups)), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    names = [s.workload + "*" * (not s.has_all_baselines) for s in speed_ups]
    columns = np.transpose([s.ratios for s in speed_ups])
    for panel, title, ratios in zip(panels, ("fit", "first prediction"), columns, strict=True):
        bars = panel.barh(names, ratios - 1, left=1, color="#2a6fb0")
        panel.bar_label(bars, [f" {ratio:.1f}×" for ratio in ratios])
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set(title=f"{title}: {compute_geometric_mean(ratios):.1f}× in the mean", xscale="log")
        panel.tick_params(which="both", bottom=False, labelbottom=False)
        panel.margins(x=0.2, y=0.01)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.suptitle("CPU speed-up over the faster of LIBSVM and scikit-learn-intelex")
    note = "Geometric means, on a log scale. A * marks a speed-up over LIBSVM alone."
    figure.supxlabel(note, fontsize="small")
    figure.savefig(path, dpi=110)
