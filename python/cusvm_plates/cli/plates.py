"""cusvm-plates: the plate reader's subcommands. Each module is imported only when it runs."""

import argparse
import importlib
import io
import sys

from cusvm_plates import __version__
from cusvm_plates.cli._entry_point import entry_point

COMMANDS = {
    "read": "read the plates in images",
    "train": "train a model on labelled images",
    "tune": "search the hyperparameters of the character classifiers",
    "evaluate": "score a model on labelled images",
    "serve": "serve a web page and an HTTP API",
    "video": "write one record for each vehicle in a video",
    "types": "train and classify vehicle types by shape",
    "measure": "estimate a vehicle's size from a stereo pair",
    "vehicles": "train and classify size classes from a table",
}


@entry_point("cusvm-plates")
def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("cusvm-plates", description="Reads Chinese number plates.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(
            name, help=summary, formatter_class=argparse.RawDescriptionHelpFormatter
        )
        if arguments[:1] == [name]:
            module = importlib.import_module(f"cusvm_plates.cli.plates_{name}")
            subparser.description = module.__doc__
            subparser.set_defaults(run_command=module.run_command)
            module.add_arguments(subparser)
    options = parser.parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    return int(options.run_command(options))
