"""cusvm-train: a replacement for LIBSVM's svm-train, with the same flags and files."""

import math
import sys
from pathlib import Path
from typing import Any

from cusvm_plates.cli import _flags
from cusvm_plates.cli._entry_point import entry_point
from cusvm_plates.cli._scores import RunningScore, format_training_summary
from cusvm_plates.engine import KERNEL_NAMES, PARAMETER_NAMES, Parameters
from cusvm_plates.files import check_output_paths
from cusvm_plates.libsvm.datasets import read_training_set
from cusvm_plates.libsvm.model_file import KERNEL_FIELDS, SVM_TYPES, write_model
from cusvm_plates.libsvm.training import TrainingJob

USAGE = f"""\
Usage: cusvm-train [options] training_file [model_file]
-s type : 0 C-SVC (default), 1 nu-SVC, 2 one-class, 3 epsilon-SVR, 4 nu-SVR
-t kernel : 0 linear, 1 polynomial, 2 RBF (default), 3 sigmoid, 4 precomputed
-d degree : the degree of the polynomial kernel (default 3)
-g gamma : the kernel coefficient (default 1 / the number of features)
-r coef0 : the constant term of the polynomial and sigmoid kernels (default 0)
-c C : the cost of errors (default 1)
-n nu : the parameter of nu-SVC, one-class SVM and nu-SVR (default 0.5)
-p epsilon : the width of the SVR's tube (default 0.1)
-m megabytes : the kernel cache size (default: a fraction of the free memory)
-e tolerance : the stopping tolerance (default 0.001)
-h 0|1 : shrinking (default 1)
-b 0|1 : also train probability estimates (default 0)
-wLABEL weight : multiply C by this for one class, as in -w1 5
-v folds : cross-validate, and write no model
-q : print only results of cross-validation
{_flags.TABLE_HELP}"""
FLAGS: _flags.FlagParsers = {
    "-[st]": (_flags.make_index_parser(5),),
    "-[hb]": (_flags.make_index_parser(2),),
    "-v": (
        _flags.make_number_parser(
            "2 or more", lambda fold_count: fold_count >= 2, _flags.parse_int
        ),
    ),
    "-[dgrcnpme]": (str,),  # parsed later, by PARAMETER_FLAGS
    "-w.*": (_flags.parse_float,),
    "-q": (),
    **_flags.TABLE_FLAGS,
}
parse_positive = _flags.make_number_parser("above 0", lambda value: value > 0)
parse_non_negative = _flags.make_number_parser(
    "finite, and 0 or more", lambda value: 0 <= value < math.inf
)
# Maps a flag to its parameter name and parser. A value is parsed only if the SVM type and the
# kernel use that parameter.
PARAMETER_FLAGS: dict[str, tuple[str, _flags.ValueParser]] = {
    "-d": ("degree", _flags.make_index_parser(2**31)),
    "-g": ("gamma", parse_non_negative),
    "-r": ("coef0", _flags.make_number_parser("finite", math.isfinite)),
    "-c": ("C", parse_positive),
    "-n": ("nu", _flags.make_number_parser("above 0, and at most 1", lambda value: 0 < value <= 1)),
    "-p": ("epsilon", parse_non_negative),
    "-m": (
        "cache_size",
        lambda text: size if (size := parse_positive(text)) < math.inf else "auto",
    ),
    "-e": ("tol", parse_positive),
    "--device": ("device", str),
}


def create_job(flag_values: _flags.FlagValues, path: str) -> TrainingJob:
    svm_type, kernel = SVM_TYPES[flag_values.get("-s", 0)], KERNEL_NAMES[flag_values.get("-t", 2)]
    used_names = {*PARAMETER_NAMES[svm_type]} - {*KERNEL_FIELDS["poly"]} | {
        *KERNEL_FIELDS.get(kernel, ())
    }
    parameter_values: dict[str, Any] = {"gamma": 0} | {
        name: _flags.parse_flag_value(flag, parser, flag_values[flag])
        for flag, (name, parser) in PARAMETER_FLAGS.items()
        if flag in flag_values and name in used_names
    }
    verbose = "-q" not in flag_values and sys.stderr.isatty()
    parameters = Parameters(
        svm_type,
        kernel=kernel,
        shrinking=bool(flag_values.get("-h", 1)),
        verbose=verbose,
        **parameter_values,
    )
    dataset = read_training_set(
        path, flag_values.get("--label"), flag_values.get("--encoding", "utf-8"), svm_type
    )
    return TrainingJob.from_dataset(path, dataset, parameters, flag_values.get("-w", ()))


@entry_point("cusvm-train")
def main(arguments: list[str]) -> None:
    flag_values, (path, *model_paths) = _flags.parse_arguments(arguments, FLAGS, range(1, 3), USAGE)
    if "-v" in flag_values:
        _cross_validate(create_job(flag_values, path), flag_values["-v"])
        return
    output_path = model_paths[0] if model_paths else f"{Path(path).name}.model"
    check_output_paths([output_path], [path])
    model, summaries = create_job(flag_values, path).train(bool(flag_values.get("-b")))
    write_model(output_path, model)
    if "-q" not in flag_values:
        sys.stdout.writelines(f"{line}\n" for line in format_training_summary(model, summaries))


def _cross_validate(job: TrainingJob, fold_count: int) -> None:
    predicted = job.predict_held_out(job.train_folds(fold_count))
    if job.parameters.svm_type.is_regressor:
        for line in RunningScore().add_chunk(predicted, job.y).format_regression_scores():
            print(f"Cross Validation {line}")
    else:
        print(f"Cross Validation Accuracy = {job.compute_accuracy(predicted):g}%")
