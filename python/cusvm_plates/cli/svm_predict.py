"""cusvm-predict: a replacement for LIBSVM's svm-predict, with the same flags and files."""

import itertools
import warnings
from collections.abc import Iterator

import numpy as np

from cusvm_plates.cli import _flags
from cusvm_plates.cli._entry_point import entry_point
from cusvm_plates.cli._scores import RunningScore, format_laplace_scale
from cusvm_plates.files import atomic_write, check_output_paths, format_csv_cell
from cusvm_plates.libsvm.datasets import read_test_chunks
from cusvm_plates.libsvm.model_file import ModelFile, read_model
from cusvm_plates.libsvm.predicting import FilePredictor

USAGE = f"""\
Usage: cusvm-predict [options] test_file model_file output_file
-b 0|1 : also write probabilities, from a model trained with -b 1 (default 0)
-q : quiet mode
{_flags.TABLE_HELP}"""
FLAGS: _flags.FlagParsers = {"-b": (_flags.parse_int,), "-q": (), **_flags.TABLE_FLAGS}


@entry_point("cusvm-predict")
def main(arguments: list[str]) -> None:
    flag_values, (data_path, model_path, output_path) = _flags.parse_arguments(
        arguments, FLAGS, range(3, 4), USAGE
    )
    check_output_paths([output_path], [data_path, model_path])
    model = read_model(model_path)
    with_probabilities = bool(flag_values.get("-b"))
    if with_probabilities and model.prob_a is None:
        raise ValueError(f"{model_path} has no probability estimates. Train it with -b 1.")
    predictor = FilePredictor(
        model, data_path, flag_values.get("--device", "auto"), with_probabilities
    )
    chunks = read_test_chunks(
        data_path, flag_values.get("--label"), flag_values.get("--encoding", "utf-8"), model
    )
    # Read the first chunk before opening the output, so that an unreadable file creates no output.
    first_chunk, score = next(chunks, None), RunningScore()
    with atomic_write(output_path) as file:
        if predictor.returns_probabilities:
            class_names = (_format_prediction(model, label, " ") for label in model.labels)
            file.write(f"labels {' '.join(class_names)}\n".encode())
        for chunk in itertools.chain([first_chunk] if first_chunk else [], chunks):
            predicted, probabilities = predictor.predict(chunk.X)
            lines = _format_predictions(model, predicted, probabilities)
            file.writelines(f"{line}\n".encode() for line in lines)
            if chunk.y is not None:
                score.add_chunk(predicted, chunk.y)

    if first_chunk is None:
        warnings.warn(f"{data_path} has no rows.", stacklevel=1)
    elif "-q" not in flag_values and score.row_count:
        print(*_format_scores(model, score, with_probabilities), sep="\n")


def _format_scores(
    model: ModelFile, score: RunningScore, with_probabilities: bool
) -> Iterator[str]:
    if model.is_regressor:
        if with_probabilities and model.prob_a is not None:
            yield format_laplace_scale(model.prob_a[0])
        yield from (f"{line} (regression)" for line in score.format_regression_scores())
    else:
        correct_count, row_count = score.correct_count, score.row_count
        accuracy = 100 * correct_count / row_count
        yield f"Accuracy = {accuracy:g}% ({correct_count}/{row_count}) (classification)"


def _format_prediction(model: ModelFile, value: float, separator: str) -> str:
    """Return the class name for `value` if the model has class names, or else the number."""
    class_names = model.schema.class_names if model.schema else None
    return format_csv_cell(class_names[int(value)], separator) if class_names else f"{value:.17g}"


def _format_predictions(
    model: ModelFile, predicted: np.ndarray, probabilities: np.ndarray | None
) -> Iterator[str]:
    if probabilities is None:
        yield from (_format_prediction(model, value, ",") for value in predicted.tolist())
        return
    probability_format = " %g" * len(model.labels)
    for value, row in zip(predicted.tolist(), probabilities, strict=True):
        yield _format_prediction(model, value, " ") + probability_format % tuple(row.tolist())
