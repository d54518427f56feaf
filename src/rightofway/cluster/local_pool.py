"""The local worker pool: threads for kernels, and processes for SUMO, which needs one per run."""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import loky
from loky.process_executor import TerminatedWorkerError

from rightofway.cluster.interrupts import defer_interrupts
from rightofway.cluster.task_inputs import TaskInputs
from rightofway.errors import WorkerError
from rightofway.gc_tuning import tune_garbage_collector


@cache
def get_cpu_count() -> int:
    """Return the number of cores available to this process, within any container limit."""
    return loky.cpu_count()


@cache
def _get_thread_pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(get_cpu_count())


def map_in_threads[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Apply `function` to `items` in threads, which run in parallel as kernels release the GIL."""
    if len(items) > 1:
        return list(_get_thread_pool().map(function, items))
    return [function(item) for item in items]


class Pool:
    """Runs tasks on this machine. `RayPool` runs the same tasks on a cluster."""

    @property
    def worker_count(self) -> int:
        return get_cpu_count()

    def count_batches(self, job_count: int) -> int:
        """Return `job_count / worker_count`, rounded up."""
        return -(-job_count // self.worker_count)

    def map_with_context[T, R](
        self, function: Callable[[Any, T], R], context: Any, items: Sequence[T]
    ) -> list[R]:
        """Return `function(context, item)` for each item. `context` is reused across calls."""
        return map_in_threads(partial(function, context), items)

    def submit[R](
        self,
        function: Callable[..., R],
        inputs: TaskInputs,
        *arguments: Any,
        outputs: Path | None = None,
    ) -> Future[R]:
        """Run `function(inputs, *arguments, outputs)` in a process that can read the input files.

        Files that `function` writes to its last argument end up in the directory `outputs`.
        """
        return _submit_to(_get_executor(), function, inputs, *arguments, outputs)

    def sweep[R](
        self,
        function: Callable[..., R],
        inputs: TaskInputs,
        jobs: Sequence[tuple[Any, Path]],
        on_finished: Callable[[int], None] = lambda index: None,
    ) -> list[R]:
        """Return `function(inputs, argument, outputs)` for each job. Each uses a whole machine.

        `on_finished` receives a job's index once it has succeeded and its files are in `outputs`.
        """
        results = []
        for index, job in enumerate(jobs):
            results.append(function(inputs, *job))
            on_finished(index)
        return results

    @contextmanager
    def cancel_on_error(self) -> Iterator[None]:
        """Kill the running tasks on an exception or Ctrl-C, instead of waiting for them."""
        try:
            yield
        except BaseException:
            kill_workers()
            raise


def kill_workers() -> None:
    """Kill the processes of the local pool. The next task starts new ones."""
    _get_executor().shutdown(wait=True, kill_workers=True)


def _get_executor() -> Any:
    """Return the process pool. Its workers are spawned, and do not import `__main__`."""
    with defer_interrupts():
        return loky.get_reusable_executor(get_cpu_count(), timeout=600, **_get_worker_options())


class ProcessActor:
    """An instance of `actor_type` in a dedicated subprocess, which exits on `close`."""

    def __init__(self, actor_type: type, *arguments: Any) -> None:
        with defer_interrupts():
            self._executor = loky.ProcessPoolExecutor(1, **_get_worker_options())
            self._executor.submit(_create_actor, actor_type, *arguments)
        self._is_open = True

    def call_method(self, method: str, *arguments: Any) -> Future[Any]:
        return _submit_to(self._executor, _call_actor, method, *arguments)

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self.call_method("close")
            self._executor.shutdown()


_actors: list[Any] = []  # in the subprocess of a `ProcessActor`: its one instance


def _create_actor(actor_type: type, *arguments: Any) -> None:
    _actors.append(actor_type(*arguments))


def _call_actor(method: str, *arguments: Any) -> Any:
    return getattr(_actors[0], method)(*arguments)


def _submit_to[R](executor: Any, function: Callable[..., R], *arguments: Any) -> Future[R]:
    """Submit `function(*arguments)`. The future raises `WorkerError` if the worker exits."""
    result = Future[R]()

    def set_error(error: BaseException) -> None:
        if isinstance(error, TerminatedWorkerError):
            error = WorkerError(
                "a worker process exited unexpectedly: SUMO crashed, or memory ran out"
            )
        result.set_exception(error)

    def copy_outcome(future: Future[R]) -> None:
        if error := future.exception():
            set_error(error)
        else:
            result.set_result(future.result())

    try:
        with defer_interrupts():  # it may spawn workers
            executor.submit(function, *arguments).add_done_callback(copy_outcome)
    except TerminatedWorkerError as error:
        set_error(error)
    return result


def _initialize_worker(parent_pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent process handles Ctrl-C
    threading.Thread(target=_exit_with_parent, args=[parent_pipe], daemon=True).start()
    tune_garbage_collector()


def _exit_with_parent(parent_pipe: Connection) -> None:
    with suppress(EOFError, OSError):
        parent_pipe.recv_bytes()
    os._exit(1)


@cache
def _get_parent_pipe() -> tuple[Connection, Connection]:
    """Return a read end and an unused write end, which closes only when this process exits."""
    return Pipe(duplex=False)


def _get_worker_options() -> dict[str, Any]:
    return {
        "initializer": _initialize_worker,
        "initargs": (_get_parent_pipe()[0],),
        "env": {
            # loky restarts a worker whose memory has grown by 300 MB, assuming a leak. Importing
            # JAX or a large network exceeds that, and a `ProcessActor` would lose its instance.
            "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",
            # There is one worker per core, so OpenBLAS threads would only busy-wait.
            "OPENBLAS_NUM_THREADS": "1",
            # If this is unset, loky prints a traceback of a worker in which SUMO crashes.
            "PYTHONFAULTHANDLER": os.environ.get("PYTHONFAULTHANDLER", ""),
        },
    }
