"""Exclusive access to an output path. The operating system releases a killed process's lock."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from rightofway.errors import InputError


@contextmanager
def hold_lock(lock_path: Path, output_path: Path) -> Iterator[None]:
    """Lock `lock_path`. On exit, delete it and any empty directories that were created for it.

    Raises:
        InputError: Another run holds the lock, or it cannot be created. It names `output_path`.
    """
    new_directories = [directory for directory in lock_path.parents if not directory.exists()]
    with ExitStack() as stack:
        stack.callback(_remove_empty_directories, new_directories)
        try:
            lock_path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(lock_path, blocking=False))
        except Timeout:
            raise InputError(
                f"{output_path}: another run is writing there; wait for it, or choose another --out"
            ) from None
        except OSError as error:
            raise InputError(
                f"{output_path}: cannot create a directory there: {error.strerror}"
            ) from None
        try:
            yield
        finally:
            # Unlink before the release, or this could delete the next holder's file.
            with suppress(OSError):
                lock_path.unlink()


def _remove_empty_directories(directories: list[Path]) -> None:
    for directory in directories:
        with suppress(OSError):
            directory.rmdir()
