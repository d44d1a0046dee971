"""`python -m cusvm_plates script.py` runs a program with scikit-learn patched."""

import argparse
import builtins
import os
import pkgutil
import runpy
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType

from cusvm_plates.patch import patch_sklearn


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m cusvm_plates",
        usage="%(prog)s [--device DEVICE] [--summary] (script.py | -m module) [argument ...]",
        description="Run a Python program with scikit-learn's kernel SVMs on cusvm_plates' engine.",
        allow_abbrev=False,
    )
    parser.add_argument("--device", default="auto", help="auto (the default), cpu, cuda or cuda:N")
    parser.add_argument(
        "--summary", action="store_true", help="print the calls and their devices at exit"
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the program and its arguments")
    return parser


def main() -> None:
    parser = _create_parser()
    options = parser.parse_args()
    if not options.command:
        parser.error("a script, or a module after -m, is required")
    program = options.command[0]
    if not (options.is_module or os.path.exists(program)):
        parser.error(f"the script {program!r} does not exist")
    try:
        patch_sklearn(device=options.device, summary=options.summary)
    except ValueError as error:
        parser.error(str(error))
    sys.argv[:] = options.command
    _run_program(program, is_module=options.is_module)


def _run_program(program: str, *, is_module: bool) -> None:
    """Run a script or a module as `__main__`.

    runpy's public functions would restore the previous `__main__` when the program returns, while
    its threads, workers and exit handlers may still need it.
    """
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module)["__builtins__"] = builtins
    run_as_main = runpy._run_module_as_main  # ty: ignore[missing-attribute]
    if is_module:
        run_as_main(program)
        return
    path = os.path.abspath(program)
    if not sys.flags.safe_path:
        del sys.path[0]  # the working directory, which `python -m` inserted
    if pkgutil.get_importer(path):  # a directory or a ZIP file
        sys.path.insert(0, path)
        run_as_main("__main__", alter_argv=False)
        return
    if not sys.flags.safe_path:
        sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    loader = SourceFileLoader("__main__", path)
    vars(module).update(__file__=path, __loader__=loader, __cached__=None)
    exec(compile(loader.get_data(path), path, "exec"), vars(module))


if __name__ == "__main__":
    main()
