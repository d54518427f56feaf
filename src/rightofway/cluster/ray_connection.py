"""Starting a local Ray, or connecting to a running cluster."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

import ray
from h2.connection import H2Connection
from h2.events import RemoteSettingsChanged
from h2.exceptions import ProtocolError

from rightofway.cluster.local_pool import get_cpu_count
from rightofway.cluster.ray_patches import DASHBOARD_PATCH, LOOPBACK_PATCH, apply_patches
from rightofway.errors import InputError

LOCAL_ADDRESS, AUTO_ADDRESS = "local", "auto"
_LOOPBACK_HOSTS = "localhost", "127.0.0.1", "::1"
_CONNECT_TIMEOUT_S = 5.0


@contextmanager
def connect_to_ray(address: str) -> Iterator[None]:
    """Initialize Ray within a `with` block, unless the caller has already initialized it."""
    with ExitStack() as stack:
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            _initialize_ray(address)
        yield


def summarize_error(error: Exception) -> str:
    """Return the first line of the message of `error`."""
    return str(error).strip().partition("\n")[0]


def _initialize_ray(address: str) -> None:
    environment = {"RAY_USAGE_STATS_ENABLED": "0"}
    options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    patches = []
    if address == LOCAL_ADDRESS:
        patches += [LOOPBACK_PATCH, DASHBOARD_PATCH]
        options |= {
            "include_dashboard": False,
            "num_cpus": get_cpu_count(),
            "resources": {"TPU": 0},  # TPU detection queries a cloud metadata server
        }
    else:
        environment["RAY_gcs_server_port_wait_time_s"] = "1"  # one attempt instead of twenty
        if address != AUTO_ADDRESS:
            host, port = _parse_address(address)
            _check_server(address, host, port)
            if host in _LOOPBACK_HOSTS:
                patches.append(LOOPBACK_PATCH)
    with apply_patches(patches), mock.patch.dict(os.environ, environment):
        try:
            ray.init(address, **options)
        except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            raise InputError(f"ray is {address!r}: {summarize_error(error)}") from None


def _parse_address(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not (host and port):
        raise InputError(
            f"ray is {address!r}; it must be HOST:PORT, {AUTO_ADDRESS} or {LOCAL_ADDRESS}"
        )
    return host, port


def _check_server(address: str, host: str, port: int) -> None:
    """Check that a gRPC server is listening, since `ray.init` takes minutes to time out."""
    uses_tls = os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true")
    try:
        with socket.create_connection((host, port), _CONNECT_TIMEOUT_S) as connection:
            if uses_tls or _is_http2_server(connection):
                return
        cause = "the server does not use HTTP/2"
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or str(error)
    raise InputError(f"ray is {address!r}, but no Ray cluster responds there: {cause}")


def _is_http2_server(connection: socket.socket) -> bool:
    client = H2Connection()
    client.initiate_connection()
    connection.sendall(client.data_to_send())
    try:
        events = client.receive_data(connection.recv(4096))
    except ProtocolError:
        return False
    return any(isinstance(event, RemoteSettingsChanged) for event in events)
