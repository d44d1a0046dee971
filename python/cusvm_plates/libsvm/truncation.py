"""Tells whether the last line of a file without a final newline is incomplete.

Neither format has a length or a checksum, so the evidence is how the other lines are written.
"""

import re

MIN_FULL_PRECISION_DIGITS = 16  # svm-scale writes %.17g, which omits trailing zeros
MAX_EXACT_DENOMINATOR = 1024  # %.17g writes integers and fractions such as 0.25 with few digits
# A number that ends in its decimal point or inside its exponent, which has at least two digits.
INCOMPLETE_NUMBER_PATTERN = re.compile(rb".*(?:\.|e[-+]\d)")


def is_model_truncated(content: bytes) -> bool:
    """Return whether the last support vector lacks a feature, or digits of its last value."""
    other_lines, _, last_line = content.partition(b"SV")[2].rpartition(b"\n")
    if not re.match(rb"\s*[-+.\d]", last_line):  # a comment, or other text after the last vector
        return False
    if not (pairs := re.findall(rb"(\d+):\s*(\S+)", last_line)):
        return True
    index, value = pairs[-1]
    last_indices = re.findall(rb"(?m) (\d+):\s*\S+\s*$", other_lines)
    if int(index) < min(map(int, last_indices), default=0):
        return True
    if last_line[-1:].isspace():
        return False
    column = set(re.findall(rb" %b:\s*(\S+)" % index, other_lines))
    if value in column:  # a discrete feature, unless the value is also the start of another
        return any(other.startswith(value) for other in column - {value})
    return _is_less_precise(value, column or {*re.findall(rb":\s*(\S+)", other_lines)})


def is_range_file_truncated(content: bytes) -> bool:
    """Return whether the last range is empty, or its maximum lacks the others' precision."""
    *other_numbers, last_number = re.findall(rb"[-+.\d]\S*", content)
    maximum, is_short = float(last_number), _count_digits(last_number) < MIN_FULL_PRECISION_DIGITS
    if maximum <= float(other_numbers[-1]) or INCOMPLETE_NUMBER_PATTERN.fullmatch(last_number):
        return True
    has_full_precision = max(map(_count_digits, other_numbers)) >= MIN_FULL_PRECISION_DIGITS
    return has_full_precision and is_short and not (maximum * MAX_EXACT_DENOMINATOR).is_integer()


def _is_less_precise(number: bytes, others: set[bytes]) -> bool:
    """Return whether `number` has neither the most significant digits nor the most decimals."""
    if INCOMPLETE_NUMBER_PATTERN.fullmatch(number):
        return True
    has_all_digits = _count_digits(number) >= max(map(_count_digits, others), default=0)
    has_all_decimals = _count_decimals(number) >= max([1, *map(_count_decimals, others)])
    return not (has_all_digits or has_all_decimals)


def _count_digits(number: bytes) -> int:
    """Return the number of significant digits."""
    return len(re.sub(rb"[eE].*|\D", b"", number).lstrip(b"0"))


def _count_decimals(number: bytes) -> int:
    return len(number.partition(b".")[2])
