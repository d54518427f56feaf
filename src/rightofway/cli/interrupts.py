"""Makes Ctrl-C end the command's process with no traceback, wherever it arrives."""

import _thread
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

INTERRUPTED_EXIT_CODE = 130
_RETRY_DELAY_S = 0.05


@contextmanager
def handle_interrupts() -> Iterator[None]:
    """Run the block as the whole program: afterwards, SIGINT terminates the process at once."""
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:  # as in a background job
        yield
        return
    interrupted = threading.Event()

    def raise_interrupt(*_: Any) -> None:
        interrupted.set()
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, raise_interrupt)
    sys.unraisablehook = _retry_discarded_interrupt
    try:
        yield
    except Exception:
        if not interrupted.is_set():
            raise
        sys.exit(INTERRUPTED_EXIT_CODE)  # an extension module turns it into an ImportError
    finally:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        # Python would wait at exit for a task that is still running, such as a scenario's load.
        if interrupted.is_set() and (pool := sys.modules.get("rightofway.cluster.local_pool")):
            pool.kill_workers()


def _retry_discarded_interrupt(unraisable: Any) -> None:
    """Python discards an exception in a finalizer or a C callback, which Numba and JAX both use."""
    if not issubclass(unraisable.exc_type, KeyboardInterrupt):
        sys.__unraisablehook__(unraisable)
        return
    timer = threading.Timer(_RETRY_DELAY_S, _thread.interrupt_main)
    timer.daemon = True
    timer.start()
