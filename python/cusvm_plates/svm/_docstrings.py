"""Copies the parameter descriptions in the docstring of GPUSVC to the other estimators."""

import dataclasses
import inspect
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

PARAMETERS_HEADING = "Parameters\n----------\n"


def _parse_parameters_section(docstring: str) -> tuple[str, dict[str, str]]:
    """Return the text of the Parameters section, and its entries by parameter name."""
    section = re.split(r"\n\n(?=\w)", docstring.partition(PARAMETERS_HEADING)[2])[0]
    return section, {entry.split()[0]: entry for entry in re.split(r"\n(?=\w)", section) if entry}


def inherit_parameter_docs[Class: type[DataclassInstance]](
    source: type,
) -> Callable[[Class], Class]:
    """Return a decorator that appends the entries of `source` for a dataclass's other fields."""

    def extend_docstring(target: Class) -> Class:
        docstring = inspect.cleandoc(target.__doc__ or "")
        section, entries = _parse_parameters_section(docstring)
        undocumented = {field.name for field in dataclasses.fields(target)} - entries.keys()
        source_entries = _parse_parameters_section(inspect.cleandoc(source.__doc__ or ""))[1]
        inherited = [entry for name, entry in source_entries.items() if name in undocumented]
        target.__doc__ = docstring.replace(
            PARAMETERS_HEADING + section, PARAMETERS_HEADING + "\n".join([section, *inherited])
        )
        return target

    return extend_docstring
