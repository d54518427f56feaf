"""The functions that run in Ray's worker processes."""

import pickle
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ray import cloudpickle

from rightofway.cluster.task_inputs import FileBundle
from rightofway.errors import RightOfWayError
from rightofway.jit.records import Array

# The pickled return value or the error, and the output files by relative path.
type TaskResult = tuple[bytes | RightOfWayError, dict[str, bytes]]

_SEND_INTERVAL_S = 2.0  # between checks of a sweep job's files for changes

_context_cache: dict[str, Any] = {}  # holds only the latest context


def run_with_context(context_key: str, context: Array, call: bytes) -> TaskResult:
    """Run one item of `map_with_context`, unpickling `context` once per `context_key`."""
    if context_key not in _context_cache:
        _context_cache.clear()
        _context_cache[context_key] = pickle.loads(context.data)
    function, item = pickle.loads(call)
    try:
        return cloudpickle.dumps(function(_context_cache[context_key], item)), {}
    except RightOfWayError as error:
        return error, {}


def run_with_files(
    bundle: FileBundle, archive: Array, call: bytes, destination: str | None, file_queue: Any
) -> TaskResult:
    """Run `call` on this node's copy of the input files, and collect its output files.

    With a `file_queue`, the files are put in it as they change, and are not returned.
    """
    function, inputs, arguments = pickle.loads(call)
    inputs = bundle.unpack_archive(archive.data, inputs)
    with tempfile.TemporaryDirectory(prefix="rightofway-") as directory:
        result: bytes | RightOfWayError
        with _stream_files(Path(directory), destination, file_queue):
            try:
                outputs = Path(directory) if destination else None
                result = cloudpickle.dumps(function(inputs, *arguments, outputs))
            except RightOfWayError as error:  # the files are still sent: one may be a checkpoint
                message = bundle.translate_paths(str(error))
                result = type(error)(message.replace(directory, destination or directory))
        if file_queue is not None:
            return result, {}
        files = (path for path in Path(directory).rglob("*") if path.is_file())
        return result, {path.relative_to(directory).as_posix(): path.read_bytes() for path in files}


@contextmanager
def _stream_files(directory: Path, destination: str | None, file_queue: Any) -> Iterator[None]:
    """Put `(destination, changed files)` in any `file_queue`, periodically and on exit."""
    if file_queue is None:
        yield
        return
    versions: dict[Path, tuple[int, ...]] = {}
    is_finished = threading.Event()

    def send_changes() -> None:
        is_last = False
        while not is_last:
            is_last = is_finished.wait(_SEND_INTERVAL_S)
            if files := _read_changed_files(directory, versions):
                file_queue.put((destination, files))

    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(send_changes)
        try:
            yield
        finally:
            is_finished.set()
        future.result()


def _read_changed_files(directory: Path, versions: dict[Path, tuple[int, ...]]) -> dict[str, bytes]:
    """Return the files that differ from `versions`, in the order of writing, and update it."""
    # A hidden file is an atomic write in progress.
    paths = [path for path in directory.rglob("[!.]*") if path.is_file()]
    statuses = {path: path.stat() for path in paths}
    current_versions = {
        path: (status.st_mtime_ns, status.st_size, status.st_ino)
        for path, status in statuses.items()
    }
    changed_paths = [path for path in paths if current_versions[path] != versions.get(path)]
    versions.update(current_versions)
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in sorted(changed_paths, key=current_versions.__getitem__)
    }
