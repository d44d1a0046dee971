"""Progress bars, and error messages that do not overwrite them."""

import sys
from collections.abc import Iterable

from tqdm import tqdm


def show_progress[Item](items: Iterable[Item], total: int) -> Iterable[Item]:
    return tqdm(items, total=total, unit=" images", leave=False, delay=0.5, disable=None)


def escape_control_characters(text: object) -> str:
    """Escape non-printable characters, so that a file name cannot inject terminal sequences."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def print_error(message: object) -> None:
    tqdm.write(f"cusvm-plates: {escape_control_characters(message)}", file=sys.stderr)
