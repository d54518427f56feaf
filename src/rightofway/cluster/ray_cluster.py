"""A `Pool` on a Ray cluster. The nodes share no file system, so files are sent with each task."""

import pickle
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import ray
from ray import cloudpickle
from ray.util.queue import Queue
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rightofway.cluster.local_pool import Pool
from rightofway.cluster.ray_connection import summarize_error
from rightofway.cluster.ray_worker import run_with_context, run_with_files
from rightofway.cluster.task_inputs import FileBundle, TaskInputs
from rightofway.errors import RightOfWayError, WorkerError
from rightofway.storage.files import write_atomically

MAX_RETRIES = 3  # per task whose worker has died
_MAX_CANCEL_ATTEMPTS = 10
_POLL_INTERVAL_S = 1.0  # for the files of a sweep's running jobs


class RayPool(Pool):
    """Runs tasks on the connected Ray cluster.

    Arguments and results are pickled explicitly. Ray's serializer returns read-only arrays, for
    which Numba would recompile every kernel.
    """

    def __init__(self) -> None:
        self._bundles: dict[str, tuple[FileBundle, Any]] = {}
        self._context: tuple[Any, str, Any] | None = None
        self._pending: set[Any] = set()
        self._result_threads = ThreadPoolExecutor(2 * self.worker_count)
        self._map_task = ray.remote(max_retries=MAX_RETRIES)(run_with_context)
        self._file_task = ray.remote(max_retries=MAX_RETRIES)(run_with_files)
        # A sweep job starts subprocesses, which exit only when its worker does.
        self._sweep_task = ray.remote(max_retries=MAX_RETRIES, max_calls=1)(run_with_files)

    @property
    def worker_count(self) -> int:
        return max(sum(_get_node_cpu_counts()), 1)

    def map_with_context[T, R](
        self, function: Callable[[Any, T], R], context: Any, items: Sequence[T]
    ) -> list[R]:
        if self._context is None or self._context[0] is not context:
            self._context = context, uuid.uuid4().hex, _put_bytes(cloudpickle.dumps(context))
        _, key, reference = self._context
        calls = (cloudpickle.dumps((function, item)) for item in items)
        tasks = [self._map_task.remote(key, reference, call) for call in calls]
        self._pending.update(tasks)
        return [self._wait_for_result(task) for task in tasks]

    def submit[R](
        self,
        function: Callable[..., R],
        inputs: TaskInputs,
        *arguments: Any,
        outputs: Path | None = None,
    ) -> Future[R]:
        return self._start_task(self._file_task, function, inputs, arguments, outputs)

    def sweep[R](
        self,
        function: Callable[..., R],
        inputs: TaskInputs,
        jobs: Sequence[tuple[Any, Path]],
        on_finished: Callable[[int], None] = lambda index: None,
    ) -> list[R]:
        """Run `jobs` in parallel, and write their files here as they change on the nodes.

        All get the same core count: that of the smallest node.
        """
        cpu_count = min(_get_node_cpu_counts(), default=1)
        remote = self._sweep_task.options(
            num_cpus=cpu_count, runtime_env={"env_vars": {"LOKY_MAX_CPU_COUNT": str(cpu_count)}}
        )
        # On this node, so that the loss of another node does not affect it.
        placement = NodeAffinitySchedulingStrategy(
            ray.get_runtime_context().get_node_id(), soft=True
        )
        file_queue = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": placement})
        futures = [
            self._start_task(remote, function, inputs, (argument,), outputs, file_queue)
            for argument, outputs in jobs
        ]
        pending = set(futures)
        while pending:
            finished, pending = wait(pending, _POLL_INTERVAL_S, FIRST_COMPLETED)
            _write_queued_files(file_queue)  # a job queues its last files before it returns
            for future in sorted(finished, key=lambda future: future.exception() is not None):
                future.result()  # raise the first failure immediately
                on_finished(futures.index(future))
        return [future.result() for future in futures]

    @contextmanager
    def cancel_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._cancel_tasks()
            raise

    def close(self) -> None:
        self._cancel_tasks()
        self._result_threads.shutdown(cancel_futures=True)

    def _start_task[R](
        self,
        remote: Any,
        function: Callable[..., R],
        inputs: TaskInputs,
        arguments: tuple[Any, ...],
        outputs: Path | None,
        file_queue: Any = None,
    ) -> Future[R]:
        if (key := inputs.bundle_key) not in self._bundles:
            bundle, archive = inputs.pack_files()
            self._bundles[key] = bundle, _put_bytes(archive)
        call = cloudpickle.dumps((function, inputs, arguments))
        task = remote.remote(*self._bundles[key], call, outputs and str(outputs), file_queue)
        self._pending.add(task)
        return self._result_threads.submit(self._wait_for_result, task, outputs)

    def _wait_for_result(self, task: Any, outputs: Path | None = None) -> Any:
        try:
            result, files = ray.get(task)
        except ray.exceptions.RayTaskError:  # raised by the task's function, with its traceback
            raise
        except ray.exceptions.RayError as error:
            raise WorkerError(f"Ray could not complete a task: {summarize_error(error)}") from None
        self._pending.discard(task)
        if outputs:
            for name, content in files.items():
                write_atomically(outputs / name, content)
        if isinstance(result, RightOfWayError):
            raise result
        return pickle.loads(result)

    def _cancel_tasks(self) -> None:
        tasks, self._pending = list(self._pending), set()
        for _ in range(_MAX_CANCEL_ATTEMPTS):  # Ray can miss a cancellation as a task starts
            for task in tasks:
                ray.cancel(task, force=True)  # SUMO and the kernels ignore an interrupt
            tasks = tasks and ray.wait(tasks, num_returns=len(tasks), timeout=1)[1]


def _write_queued_files(file_queue: Any) -> None:
    try:
        updates = file_queue.get_nowait_batch(file_queue.size())
    except ray.exceptions.RayError as error:
        raise WorkerError(
            f"Ray could not return a task's files: {summarize_error(error)}"
        ) from None
    for destination, files in updates:
        for name, content in files.items():
            write_atomically(Path(destination, name), content)


def _get_node_cpu_counts() -> list[int]:
    counts = (int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"])
    return [count for count in counts if count]


def _put_bytes(content: bytes) -> Any:
    """Store `content` as an array, which Ray sends once per node and shares without copying."""
    return ray.put(np.frombuffer(content, np.uint8))
