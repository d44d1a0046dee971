"""cusvm-grid: a replacement for LIBSVM's grid.py, with the same options."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cusvm_plates.cli import _flags, svm_train
from cusvm_plates.cli._entry_point import entry_point
from cusvm_plates.cli._streams import is_stream
from cusvm_plates.engine import Parameters
from cusvm_plates.files import atomic_write, check_output_paths
from cusvm_plates.libsvm import grid
from cusvm_plates.tuning import create_figure, draw_grid, save_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

USAGE = f"""\
Usage: cusvm-grid [options] [options of cusvm-train] training_file
-log2c begin,end,step : the range of log2(C) (default -5,15,2); null keeps -c
-log2g begin,end,step : the range of log2(gamma) (default 3,-15,-2); null keeps -g
-v folds : the number of cross-validation folds (default 5)
-out file : write all results to this file (default: the data file name + .out); null disables it
-resume [file] : skip the cells in this file (default: as for -out), and append to the -out file;
    a file from other data or training options is refused
-png file : plot the scores to this file (requires matplotlib)
The last line is the best C, gamma and rate, omitting a parameter that is null. The rate is the
accuracy, or in regression the mean squared error.
{_flags.TABLE_HELP}"""
MAX_VALUES_PER_AXIS = 2000


def _parse_exponents(text: str) -> list[grid.Exponent]:
    """Parse `begin,end,step` into a list of exponents, or `null` into [None]."""
    if text == "null":
        return [None]
    begin, end, step = map(float, text.split(","))
    is_in_range = max(abs(begin), abs(end)) <= grid.MAX_EXPONENT
    if not (
        is_in_range and 0 < abs(step) < np.inf and 0 <= (end - begin) / step < MAX_VALUES_PER_AXIS
    ):
        raise ValueError(text)
    value_count = int(round((end - begin) / step, grid.EXPONENT_DECIMALS)) + 1
    # Search from the middle outwards: the optimum is most likely there, and the first gamma wins
    # ties.
    order = sorted(range(value_count), key=lambda index: abs(index - value_count // 2))
    return [round(begin + step * index, grid.EXPONENT_DECIMALS) for index in order]


FLAGS: _flags.FlagParsers = {
    "-log2[cg]": (_parse_exponents,),
    "-out|-png|-resume|-gnuplot|-svmtrain": (str,),
    **svm_train.FLAGS,
}
DEFAULTS: _flags.FlagValues = {
    "-log2c": _parse_exponents("-5,15,2"),
    "-log2g": _parse_exponents("3,-15,-2"),
    "-v": 5,
}


@entry_point("cusvm-grid")
def main(arguments: list[str]) -> None:
    flag_values, (path,) = _flags.parse_arguments(
        _insert_resume_value(arguments), FLAGS, range(1, 2), USAGE
    )
    flag_values, default_path = DEFAULTS | flag_values, f"{Path(path).name}.out"
    output_path = (
        None if flag_values.get("-out") == "null" else flag_values.get("-out", default_path)
    )
    resume_path = (flag_values["-resume"] or default_path) if "-resume" in flag_values else None
    plot_path = None if flag_values.get("-gnuplot") == "null" else flag_values.get("-png")
    check_output_paths([output_path, plot_path], [path])
    check_output_paths([plot_path], [resume_path])
    figure = create_figure(plot_path) if plot_path else None

    cells = [
        (log2_c, log2_gamma)
        for log2_gamma in flag_values["-log2g"]
        for log2_c in flag_values["-log2c"]
    ]
    job = svm_train.create_job(flag_values | {"-q": ()}, path)
    header = grid.make_header(job, flag_values["-v"])
    rates = grid.read_rates(resume_path, header, cells[0]) if resume_path else {}
    rate_batches = grid.search_grid(
        job, flag_values["-v"], [cell for cell in cells if cell not in rates]
    )
    rates |= _record_rates(
        rate_batches, output_path, header, append=bool(resume_path), quiet="-q" in flag_values
    )
    if not rates:
        raise ValueError("no cell of the grid could be trained.")

    sign = -1 if job.parameters.svm_type.is_regressor else 1
    if figure and plot_path:
        _plot_scores(
            figure.subplots(),
            {cell: rate * (0.01 if sign > 0 else -1) for cell, rate in rates.items()},
            job.parameters,
        )
        save_figure(figure, plot_path)
    cell = grid.find_best_cell(rates, sign)
    print(*(2.0**exponent for exponent in cell if exponent is not None), rates[cell])


def _insert_resume_value(arguments: list[str]) -> list[str]:
    """Insert an empty value after -resume if another flag or the training file follows it."""
    if "-resume" not in arguments:
        return arguments
    value_index = arguments.index("-resume") + 1
    if value_index >= len(arguments) - 1 or arguments[value_index].startswith("-"):
        return [*arguments[:value_index], "", *arguments[value_index:]]
    return arguments


def _record_rates(
    rate_batches: Iterable[grid.Rates],
    output_path: str | None,
    header: str,
    *,
    append: bool,
    quiet: bool,
) -> grid.Rates:
    """Write each batch of rates as it arrives, so that an interrupted search can be resumed."""
    is_file = output_path is not None and not is_stream(output_path)
    content = b""
    if output_path and append and is_file and os.path.exists(output_path):
        content = b"".join(line + b"\n" for line in Path(output_path).read_bytes().splitlines())
    if grid.find_headers(content.decode(errors="replace"))[-1:] != [header]:
        content += f"{header}\n".encode()
    rates: grid.Rates = {}
    for batch in filter(None, rate_batches):
        rates |= batch
        lines = grid.format_rates(batch)
        content += lines.encode()
        if output_path:
            with atomic_write(output_path) as file:
                file.write(content)
        content = content if is_file else b""
        if not quiet:
            sys.stderr.write(lines)
    return rates


def _plot_scores(axes: "Axes", scores: grid.Rates, parameters: Parameters) -> None:
    c_exponents, gamma_exponents = (
        sorted({cell[axis] for cell in scores}, key=lambda exponent: exponent or 0)
        for axis in (0, 1)
    )
    Cs = [float(parameters.C or 1) if log2_c is None else 2.0**log2_c for log2_c in c_exponents]
    gammas = [
        float(parameters.gamma) if log2_gamma is None else 2.0**log2_gamma
        for log2_gamma in gamma_exponents
    ]
    draw_grid(
        axes,
        Cs,
        gammas,
        np.array(
            [
                [scores.get((log2_c, log2_gamma), np.nan) for log2_gamma in gamma_exponents]
                for log2_c in c_exponents
            ]
        ),
    )
