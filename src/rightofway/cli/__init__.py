"""The `rightofway` command."""

import sys
from contextlib import nullcontext

from rightofway.cli.interrupts import INTERRUPTED_EXIT_CODE, handle_interrupts
from rightofway.errors import RightOfWayError
from rightofway.gc_tuning import tune_garbage_collector


def main(arguments: list[str] | None = None) -> None:
    is_program = arguments is None  # so this process is the command, not a caller's program
    if is_program:
        tune_garbage_collector()
    try:
        with handle_interrupts() if is_program else nullcontext():
            from rightofway.cli.application import app  # here, so that Ctrl-C is handled

            app(arguments)
    except RightOfWayError as error:
        sys.exit(f"rightofway: {error}")
    except OSError as error:
        sys.exit(f"rightofway: {error.filename or 'system error'}: {error.strerror or error}")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED_EXIT_CODE)
