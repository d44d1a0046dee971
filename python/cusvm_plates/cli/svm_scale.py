"""cusvm-scale: a replacement for LIBSVM's svm-scale, with the same flags and files."""

import sys
import warnings

import numpy as np

from cusvm_plates.cli import _flags
from cusvm_plates.cli._entry_point import entry_point
from cusvm_plates.files import check_output_paths
from cusvm_plates.libsvm import scaling
from cusvm_plates.libsvm.text import read_data

USAGE = """\
Usage: cusvm-scale [options] data_file > scaled_file
-l lower : the minimum scaled value of a feature (default -1)
-u upper : the maximum scaled value of a feature (default 1)
-y lower upper : scale the labels too, to this range
-s file : save the ranges to this file
-r file : load the ranges from this file
"""
FLAGS: _flags.FlagParsers = {
    "-[lu]": (_flags.parse_float,),
    "-y": (_flags.parse_float, _flags.parse_float),
    "-[sr]": (str,),
}


@entry_point("cusvm-scale")
def main(arguments: list[str]) -> None:
    flag_values, (path,) = _flags.parse_arguments(arguments, FLAGS, range(1, 2), USAGE)
    limits = flag_values.get("-l", -1.0), flag_values.get("-u", 1.0)
    if not all(
        -np.inf < lower < upper < np.inf for lower, upper in (limits, flag_values.get("-y", (0, 1)))
    ):
        raise ValueError("each lower limit must be finite, and below its upper limit.")
    if "-r" in flag_values and "-s" in flag_values:
        raise ValueError("-r and -s cannot be used together.")
    check_output_paths([flag_values.get("-s")], [path, flag_values.get("-r")])
    X, y = read_data(path)
    if len(y) == 0:
        warnings.warn(f"{path} has no rows.", stacklevel=1)
        return
    feature_ranges, label_range = (
        scaling.read_ranges(flag_values["-r"]) if "-r" in flag_values else (None, None)
    )
    if "-y" in flag_values and not label_range:
        label_range = scaling.make_label_range(
            *[*flag_values["-y"], np.fmin.reduce(y), np.fmax.reduce(y)]
        )
    if feature_ranges:
        if len(unknown_indices := np.setdiff1d(X.indices, feature_ranges.indices)):
            warnings.warn(
                f"{flag_values['-r']} has no range for {len(unknown_indices)} of the indices, "
                f"such as {unknown_indices[0]}. They are omitted.",
                stacklevel=1,
            )
    else:
        feature_ranges = scaling.Ranges.from_data(X, *limits)
    if "-s" in flag_values:
        scaling.write_ranges(flag_values["-s"], feature_ranges, label_range)
    sys.stdout.buffer.writelines(
        scaling.format_scaled_rows(
            X, label_range.scale_values(y, 0) if label_range else y, feature_ranges
        )
    )
