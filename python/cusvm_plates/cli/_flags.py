"""A parser of LIBSVM-style flags, which argparse cannot handle: -h is not help; -w-1 is a flag."""

import itertools
import math
import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any

ValueParser = Callable[[str], Any]
# Maps a regular expression for a flag to one parser for each of the flag's values.
FlagParsers = Mapping[str, tuple[ValueParser, ...]]
# Maps a flag to its parsed value, or to a list if it does not take exactly one value.
FlagValues = dict[str, Any]

TABLE_FLAGS: FlagParsers = {
    "--label": (str,),
    "--encoding": (str,),
    "--device": (str,),
}
TABLE_HELP = """\
--label NAME : the data is a CSV table, and this is its label column
--encoding NAME : the table's text encoding (default utf-8)
--device NAME : auto, cpu, cuda or cuda:N (default auto)
"""


def parse_float(text: str) -> float:
    """Parse a float as C does: it may be hexadecimal, and an empty string is 0. Reject NaN."""
    is_hexadecimal = re.fullmatch(r"[-+]?0x[\da-f.]{1,40}(p[-+]?\d{1,2})?", text, re.IGNORECASE)
    if math.isnan(value := float.fromhex(text) if is_hexadecimal else float(text or 0)):
        raise ValueError(text)
    return value


def parse_int(text: str) -> int:
    return int(text or 0)


class _OutOfRangeError(ValueError):
    pass


def make_number_parser(
    requirement: str, is_allowed: Callable[[float], bool], parse_number: ValueParser = parse_float
) -> ValueParser:
    """Return a parser that rejects values failing `is_allowed`, citing `requirement`."""

    def parse_and_validate(text: str) -> float:
        if not is_allowed(value := parse_number(text)):
            raise _OutOfRangeError(f"It must be {requirement}")
        return value

    return parse_and_validate


def make_index_parser(limit: int) -> ValueParser:
    """Return a parser of integers in [0, limit)."""
    return make_number_parser(f"from 0 to {limit - 1}", lambda value: 0 <= value < limit, parse_int)


def parse_flag_value(flag: str, parser: ValueParser, text: str) -> Any:
    try:
        return parser(text)
    except ValueError as error:
        hint = error if isinstance(error, _OutOfRangeError) else "Try --help"
        raise ValueError(f"option {flag} cannot take {text!r}. {hint}.") from None


def _match_flag(argument: str, flag_parsers: FlagParsers) -> tuple[str, tuple[ValueParser, ...]]:
    """Return the flag that `argument` denotes, and its value parsers.

    LIBSVM checks only the first letter of a flag, so -cost means -c.
    """
    for flag in argument, argument[:2]:
        for pattern, parsers in flag_parsers.items():
            if re.fullmatch(pattern, flag):
                if flag != argument:
                    warnings.warn(f"{argument} is read as {flag}.", stacklevel=1)
                return flag, parsers
    raise ValueError(f"unknown option {argument}. Try --help.")


def parse_arguments(
    arguments: list[str], flag_parsers: FlagParsers, allowed_file_counts: range, usage: str
) -> tuple[FlagValues, list[str]]:
    """Return the values of the flags in `arguments`, and the file names.

    For a repeated flag the last value applies, except that all class weights (-wLABEL) are
    collected under -w as (label, weight) pairs.
    """
    if not arguments or "--help" in arguments:
        print(usage, end="")
        raise SystemExit(0 if arguments else 1)
    flag_values: FlagValues = {}
    file_names: list[str] = []
    remaining_arguments = iter(arguments)
    for argument in remaining_arguments:
        if not argument.startswith("-"):
            file_names.append(argument)
            continue
        flag, parsers = _match_flag(argument, flag_parsers)
        raw_values = list(itertools.islice(remaining_arguments, len(parsers)))
        if len(raw_values) < len(parsers):
            raise ValueError(f"option {argument} lacks a value. Try --help.")
        values = [parse_flag_value(flag, *pair) for pair in zip(parsers, raw_values, strict=True)]
        if flag.startswith("-w"):
            flag_values.setdefault("-w", []).append(
                (parse_flag_value(flag, parse_int, flag[2:]), *values)
            )
        else:
            flag_values[flag] = values[0] if len(values) == 1 else values
    if len(file_names) not in allowed_file_counts:
        raise ValueError(f"wrong number of files: {len(file_names)}. {usage.splitlines()[0]}")
    return flag_values, file_names
