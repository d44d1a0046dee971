"""Error reporting and exit statuses, shared by all commands."""

import functools
import os
import sys
import warnings
from collections.abc import Callable, Sequence

from cusvm_plates.engine import GPUError

EntryPoint = Callable[[Sequence[str] | None], int]


def entry_point(program_name: str) -> Callable[[Callable[[list[str]], int | None]], EntryPoint]:
    """Return a decorator that makes an entry point report errors in one line, with no traceback."""

    def decorate(run_command: Callable[[list[str]], int | None]) -> EntryPoint:
        def show_warning(message: Warning | str, *_: object, **__: object) -> None:
            print(f"{program_name}: warning: {message}", file=sys.stderr)

        @functools.wraps(run_command)
        def main(arguments: Sequence[str] | None = None) -> int:
            try:
                with warnings.catch_warnings():
                    warnings.showwarning = show_warning  # ty: ignore[invalid-assignment]
                    exit_status = run_command(
                        list(sys.argv[1:] if arguments is None else map(str, arguments))
                    )
                sys.stdout.flush()
                return exit_status or 0
            except BrokenPipeError:  # the pipe was closed, as by `| head`
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                return 141
            except KeyboardInterrupt:
                return 130
            except (ValueError, OSError, MemoryError, ImportError, GPUError) as error:
                print(f"{program_name}: {str(error) or 'out of memory'}", file=sys.stderr)
                return 1

        return main

    return decorate
