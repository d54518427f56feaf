"""Protects the start of a worker process from Ctrl-C, which a terminal sends to every process."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def defer_interrupts() -> Iterator[None]:
    """Deliver SIGINT only after the block. A process that it spawns starts with SIGINT blocked."""
    pending_signals: list[int] = []
    try:
        with ExitStack() as stack:
            handler = signal.getsignal(signal.SIGINT)
            # The mask alone is insufficient: another thread may receive the signal.
            if threading.current_thread() is threading.main_thread() and callable(handler):
                signal.signal(signal.SIGINT, lambda number, _: pending_signals.append(number))
                stack.callback(signal.signal, signal.SIGINT, handler)
            if hasattr(signal, "pthread_sigmask"):
                mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
                stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
            yield
    finally:
        if pending_signals:
            signal.raise_signal(signal.SIGINT)
