import gzip
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from scenario_fixtures import BUSY_FLOWS, build_crossroads

import rightofway
from rightofway import InputError
from rightofway.cluster import ray_pool
from rightofway.cluster.local_pool import Pool
from rightofway.errors import WorkerError
from rightofway.scenario.config import read_config
from rightofway.studies.evaluation import compare_controllers
from rightofway.studies.progress import Progress
from rightofway.tasks.api import load_controller
from rightofway.tasks.signals.config import SignalConfig
from rightofway.tasks.signals.evaluation import run_in_sumo
from rightofway.tasks.signals.runtime.controller import SignalController
from rightofway.tasks.signals.task import SignalTask

ray = pytest.importorskip("ray")

from rightofway.cluster.ray_cluster import RayPool  # noqa: E402

SHORT_TRAINING = {"algo": "es", "steps": 30_000, "no_fallback": True}


@pytest.fixture(scope="module")
def city(tmp_path_factory):
    return build_crossroads(tmp_path_factory.mktemp("city"), BUSY_FLOWS, seconds=300)


@pytest.fixture(scope="class")
def pool():
    with ray_pool("local") as pool:
        yield pool
    assert not ray.is_initialized()


def get_tensors(controller):
    return {name: array.tolist() for name, array in controller.serialize()[1].items()}


def write_scattered_scenario(root):
    """Use absolute paths, gzip, nested includes, duplicate file names and output directories."""
    scenario_directory, external_dir = root / "my city", root / "far"
    path = build_crossroads(
        scenario_directory,
        BUSY_FLOWS,
        seconds=120,
        config=f'<additional-files value="{external_dir}/more.xml.gz"/>'
        '<summary-output value="out/summary.xml"/>',
    )
    for directory in (scenario_directory / "out", external_dir / "deep"):
        directory.mkdir(parents=True)
    additional_xml = f'<additional><include href="{external_dir}/deep/part.xml"/>'
    additional_xml += '<!-- <include href="gone.xml"/> -->'
    (external_dir / "more.xml.gz").write_bytes(
        gzip.compress(f"{additional_xml}</additional>".encode())
    )
    (external_dir / "deep" / "part.xml").write_text(
        '<additional><include href="../part.xml"/></additional>'
    )
    (external_dir / "part.xml").write_text(
        f'<additional><inductionLoop id="d" lane="wc_0" pos="50" '
        f'file="{external_dir}/deep/loop.xml"/>'
        '<variableSpeedSign id="v" lanes="wc_0"><step time="0" speed="4"/></variableSpeedSign>'
        "</additional>"
    )
    return path


class TestOnRay:
    def test_training_matches_local_training_despite_a_worker_crash(
        self, pool, city, tmp_path, monkeypatch
    ):
        crash_marker, original_map, calls = tmp_path / "killed", RayPool.map_with_context, []

        def map_with_worker_crash(self, function, context, items):
            def kill_worker_once(context, item):
                if not crash_marker.exists():
                    crash_marker.touch()
                    os.kill(os.getpid(), signal.SIGKILL)
                return function(context, item)

            calls.append(len(items))
            return original_map(
                self, kill_worker_once if len(calls) == 2 else function, context, items
            )

        monkeypatch.setattr(RayPool, "map_with_context", map_with_worker_crash)
        local = rightofway.train(city, tmp_path / "local", **SHORT_TRAINING)
        remote = rightofway.train(city, tmp_path / "ray", ray="local", **SHORT_TRAINING)
        assert crash_marker.exists() and len(calls) > 2
        assert get_tensors(remote.controller) == get_tensors(local.controller)
        delays_s = [
            [row["delay_s"] for row in result.record["training"]] for result in (local, remote)
        ]
        assert delays_s[0] == delays_s[1] and len(set(delays_s[0])) > 1
        assert ray.is_initialized()  # the fixture started it, so it keeps running

    def test_worker_caches_the_context_and_arrays_are_writable(self, pool):
        def increment_context(context, item):
            context += item
            item[:] = 0
            return os.getpid(), context.copy()

        context = np.zeros(1)
        results = [
            result
            for _ in range(3)
            for result in pool.map_with_context(increment_context, context, [np.ones(1)] * 4)
        ]
        assert sum(total[0] == 1 for _, total in results) == len({pid for pid, _ in results})
        assert all(total.flags.writeable for _, total in results)
        assert (
            pool.map_with_context(increment_context, np.full(1, 100.0), [np.ones(1)])[0][1] == 101
        )

    def test_evaluation_runs_without_the_source_files_and_returns_outputs(self, pool, tmp_path):
        scenario = rightofway.load_scenario(write_scattered_scenario(tmp_path / "source"))
        controllers = {name: SignalController(name) for name in ("plan", "max-pressure")}

        def compute_metrics(pool, outputs):
            return compare_controllers(
                SignalTask(scenario, SignalConfig()),
                controllers,
                pool,
                seeds=[1],
                outputs=outputs,
                progress=Progress(),
            )

        local = compute_metrics(Pool(), tmp_path / "local")
        pool.submit(lambda *_: None, scenario.config).result()  # caches the archive
        shutil.rmtree(tmp_path / "source")
        assert compute_metrics(pool, tmp_path / "ray") == local
        for name in ("loop.xml", "summary.xml"):
            actual, expected = (
                (tmp_path / pool_name / "plan" / "seed-1" / name).read_text().split("-->")[-1]
                for pool_name in ("ray", "local")
            )
            assert actual.count("\n") == expected.count("\n") > 2

    def test_sweep_matches_single_seed_training(self, pool, city, tmp_path):
        files = rightofway.sweep(city, [1, 2], tmp_path / "sweep", ray="local", **SHORT_TRAINING)
        single = rightofway.train(city, tmp_path / "alone", seed=2, **SHORT_TRAINING)
        first, second = (get_tensors(load_controller(file)) for file in files)
        assert first != second == get_tensors(single.controller)
        assert (files[0].parent / "curve.csv").is_file()
        resumed = rightofway.train(city, files[0].parent, resume=True)
        assert get_tensors(resumed.controller) == first

    def test_sweep_returns_the_files_of_a_job_that_is_still_running(self, pool, city, tmp_path):
        def wait_for_own_file(config, driver_path, outputs):
            (outputs / "checkpoint").write_text("first")
            deadline_s = time.monotonic() + 120
            while not driver_path.exists() and time.monotonic() < deadline_s:
                time.sleep(0.1)
            (outputs / "checkpoint").write_text("last")
            return driver_path.read_text()

        path, contents = tmp_path / "checkpoint", []
        results = pool.sweep(
            wait_for_own_file,
            read_config(city),
            [(path, tmp_path)],
            lambda index: contents.append(path.read_text()),
        )
        assert (results, contents) == (["first"], ["last"])

    def test_input_error_matches_the_local_message(self, pool, city, tmp_path):
        path = build_crossroads(tmp_path, BUSY_FLOWS, seconds=60)
        (tmp_path / "city.rou.xml").write_text("<routes><vehicle</routes>")
        job = read_config(path), rightofway.load_scenario(city).network, SignalController("plan"), 1
        messages = []
        for tested_pool in (Pool(), pool):
            with pytest.raises(InputError) as raised:
                tested_pool.submit(run_in_sumo, *job).result()
            messages.append(str(raised.value))
        assert messages[0] == messages[1]
        assert str(tmp_path / "city.rou.xml") in messages[1]

    def test_exception_cancels_running_tasks(self, pool, city):
        with pytest.raises(KeyboardInterrupt), pool.cancel_on_error():
            future = pool.submit(lambda *_: time.sleep(60), read_config(city))
            raise KeyboardInterrupt
        assert future.exception(timeout=20)

    def test_task_that_kills_every_worker_raises_worker_error(self, pool, tmp_path, monkeypatch):
        monkeypatch.setattr("rightofway.cluster.ray_cluster.MAX_RETRIES", 1)

        def kill_worker(directory, _):
            Path(directory, str(os.getpid())).touch()
            os._exit(1)

        with pytest.raises(WorkerError, match="Ray could not complete a task"):
            RayPool().map_with_context(kill_worker, tmp_path, [0])
        assert len(list(tmp_path.iterdir())) == 2

    def test_command_connects_to_a_cluster_by_address(self, pool, city):
        address = ray.get_runtime_context().gcs_address
        assert address.startswith("127.0.0.1:")
        options = ["--controller", "plan", "--seeds", "1", "--ray", address]
        process = subprocess.run(
            [sys.executable, "-m", "rightofway", "evaluate", city, *options],
            capture_output=True,
            text=True,
        )
        assert process.returncode == 0, process.stderr
        assert "plan" in process.stdout


@pytest.mark.parametrize("is_listening", [False, True])
def test_unresponsive_address_is_rejected(is_listening, city, monkeypatch):
    monkeypatch.setattr("rightofway.cluster.ray_connection._CONNECT_TIMEOUT_S", 0.3)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        if is_listening:
            reserved.listen()
        with pytest.raises(InputError, match="no Ray cluster responds there"):
            rightofway.evaluate(city, ["plan"], ray=f"127.0.0.1:{reserved.getsockname()[1]}")


@pytest.mark.parametrize("address", ["", "head", "head:port", ":6379"])
def test_malformed_address_is_rejected(address):
    with pytest.raises(InputError, match="must be HOST:PORT"), ray_pool(address):
        pass


@pytest.mark.parametrize("response", [b"", b"HTTP/1.1 400 Bad Request\r\n\r\n", bytes(9)])
def test_server_of_another_protocol_is_rejected(response, monkeypatch):
    def send_response():
        with server.accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(response)

    monkeypatch.setattr(ray, "init", lambda *_, **__: pytest.fail("ray.init was called"))
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor(1) as executor:
        server.settimeout(30)
        executor.submit(send_response)
        address = f"127.0.0.1:{server.getsockname()[1]}"
        with pytest.raises(InputError, match="does not use HTTP/2"), ray_pool(address):
            pass


def test_missing_ray_error_names_the_extra(city, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.delitem(sys.modules, "rightofway.cluster.ray_cluster")
    with pytest.raises(InputError, match=r"install the ray extra"):
        rightofway.evaluate(city, ["plan"], ray="local")
