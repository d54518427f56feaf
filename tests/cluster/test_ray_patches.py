"""The private names of Ray that we depend on. `ray.init` is mocked, so no test starts Ray."""

import inspect
import os
import sys
from unittest import mock

import pytest

from rightofway.cluster import ray_pool
from rightofway.errors import RightOfWayError

ray = pytest.importorskip("ray")

from ray._private import accelerators, ray_constants, services  # noqa: E402
from ray._private.node import Node  # noqa: E402
from ray._private.resource_and_label_spec import ResourceAndLabelSpec  # noqa: E402

from rightofway.cluster.ray_connection import connect_to_ray  # noqa: E402


@pytest.fixture(autouse=True)
def ray_init(monkeypatch):
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.setattr(ray, "shutdown", mock.Mock())
    monkeypatch.setattr(ray, "init", mock.Mock())
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)  # the default on Linux
    return ray.init


def evaluate_during_init(function):
    results = []
    ray.init.side_effect = lambda *_, **__: results.append(function())
    with connect_to_ray("local"):
        return results[0]


def test_driver_resolves_its_address_to_loopback(monkeypatch):
    monkeypatch.setattr(services, "node_ip_address_from_perspective", lambda _: "external")
    monkeypatch.setattr(services, "get_localhost_ip", lambda: "loopback")
    assert evaluate_during_init(services.get_node_ip_address) == "loopback"
    assert services.get_node_ip_address() == "external"


def test_subprocesses_inherit_loopback_and_disabled_usage_statistics():
    environment = evaluate_during_init(os.environ.copy)
    assert environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    assert environment["RAY_USAGE_STATS_ENABLED"] == "0"


def test_head_node_starts_no_dashboard_process(monkeypatch):
    start_dashboard = mock.Mock(side_effect=RuntimeError("dashboard started"))
    monkeypatch.setattr(services, "start_api_server", start_dashboard)
    node = mock.MagicMock(get_log_file_names=lambda *_, **__: (None, None))

    def start_api_server():
        Node.start_api_server(node, include_dashboard=False, raise_on_failure=False)

    evaluate_during_init(start_api_server)
    start_dashboard.assert_not_called()
    with pytest.raises(RuntimeError, match="dashboard started"):  # the unpatched method is restored
        start_api_server()


def test_tpu_detection_is_skipped(ray_init, monkeypatch):
    manager = mock.Mock()
    monkeypatch.setattr(accelerators, "get_all_accelerator_resource_names", lambda: ["TPU"])
    monkeypatch.setattr(accelerators, "get_accelerator_manager_for_resource", lambda _: manager)
    with connect_to_ray("local"):
        resources = ray_init.call_args.kwargs["resources"]
    assert ResourceAndLabelSpec._get_current_node_accelerator(None, resources) == (None, 0)
    assert not manager.mock_calls


def test_ray_reads_the_connection_retry_variable():
    assert '"RAY_gcs_server_port_wait_time_s"' in inspect.getsource(Node)


def assert_start_is_refused(consequence):
    environment = os.environ.copy()
    with (
        pytest.raises(RightOfWayError, match=f"Ray was not started: .* {consequence}"),
        ray_pool("local"),
    ):
        pass
    ray.init.assert_not_called()
    assert os.environ == environment


@pytest.mark.parametrize(
    ("owner", "name", "consequence"),
    [
        (ray_constants, "ENABLE_RAY_CLUSTER", "external address"),
        (ray_constants, "ENABLE_RAY_CLUSTERS_ENV_VAR", "external address"),
        (services, "get_node_ip_address", "external address"),
        (Node, "start_api_server", "metadata servers"),
        (Node, "start_head_processes", "metadata servers"),
    ],
)
def test_start_is_refused_if_a_private_name_is_removed(owner, name, consequence, monkeypatch):
    monkeypatch.delattr(owner, name)
    assert_start_is_refused(consequence)


@pytest.mark.parametrize(
    ("owner", "caller", "consequence"),
    [
        (services, "get_node_ip_address", "external address"),
        (Node, "start_head_processes", "metadata servers"),
    ],
)
def test_start_is_refused_if_a_patched_name_is_unused(owner, caller, consequence, monkeypatch):
    monkeypatch.setattr(owner, caller, lambda *_: None)
    assert_start_is_refused(consequence)


def test_start_is_refused_if_a_private_module_is_removed(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray._private.node", None)
    monkeypatch.delattr(ray._private, "node")
    assert_start_is_refused("metadata servers")
