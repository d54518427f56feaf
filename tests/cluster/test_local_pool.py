import os
import signal
import subprocess
import sys
import time

import pytest

from rightofway.cluster.local_pool import ProcessActor
from rightofway.errors import WorkerError


def test_actor_keeps_its_state_after_memory_growth():
    class GrowingActor:
        def __init__(self):
            self.buffers = []

        def allocate_memory(self, megabytes):
            self.buffers.append(b"x" * (megabytes << 20))
            return len(self.buffers)

        def close(self):
            pass

    actor = ProcessActor(GrowingActor)
    assert actor.call_method("allocate_memory", 0).result() == 1
    time.sleep(1.1)  # loky checks a worker's memory once per second
    assert [actor.call_method("allocate_memory", size).result() for size in (400, 0, 0)] == [
        2,
        3,
        4,
    ]
    actor.close()


def test_worker_that_exits_raises_worker_error_on_this_call_and_the_next():
    class CrashingActor:
        def exit_process(self):
            os._exit(1)

    actor = ProcessActor(CrashingActor)
    for _ in range(2):
        with pytest.raises(WorkerError, match="exited unexpectedly"):
            actor.call_method("exit_process").result()
    actor.close()


def start_script(code):
    """Run `code` in its own process group, with `pool` defined."""
    prelude = (
        "import os, signal, time\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from rightofway.cluster.local_pool import Pool\n"
        "pool = Pool()\n"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", prelude + code], start_new_session=True, **pipes)


def test_busy_and_idle_workers_exit_when_their_parent_is_killed():
    process = start_script(
        "pool.submit(lambda *_: (print('busy', flush=True), time.sleep(600)), None).result()"
    )
    assert process.stdout.readline() == "busy\n"
    process.kill()
    try:  # the pipes close only when every process that inherited them has exited
        assert "Traceback" not in process.communicate(timeout=60)[1]
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        raise


def test_ctrl_c_does_not_reach_a_worker_that_is_starting():
    stdout, stderr = start_script("""
signal.signal(signal.SIGINT, lambda *_: None)
future = pool.submit(lambda *_: "finished", None)
while not future.done():
    os.killpg(0, signal.SIGINT)
    time.sleep(0.01)
print(future.result())
""").communicate(timeout=120)
    assert (stdout, stderr) == ("finished\n", "")


def test_a_segmentation_fault_in_a_worker_prints_no_traceback():
    stdout, stderr = start_script("""
import resource
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
print(pool.submit(lambda *_: signal.raise_signal(signal.SIGSEGV), None).exception())
""").communicate(timeout=120)
    assert stdout.startswith("a worker process exited unexpectedly")
    assert stderr == ""
