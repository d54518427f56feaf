"""Patches of Ray's private names that keep it on loopback and away from cloud metadata servers."""

import inspect
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pkgutil import resolve_name
from typing import NamedTuple
from unittest import mock

from rightofway.errors import RightOfWayError


class RayPatch(NamedTuple):
    """A replacement for a private attribute of Ray."""

    target: str
    replacement: object
    caller: str  # the function that must refer to `target` for the patch to have an effect
    consequence: str  # what Ray does without the patch
    # The private constant that names the same setting for Ray's subprocesses, and its value.
    environment: tuple[str, str] | None = None


LOOPBACK_PATCH = RayPatch(
    target="ray._private.ray_constants.ENABLE_RAY_CLUSTER",
    replacement=False,
    caller="ray._private.services.get_node_ip_address",
    consequence="listen on this machine's external address",
    environment=("ray._private.ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR", "0"),
)
# Ray starts the dashboard process even with the dashboard and usage statistics disabled.
DASHBOARD_PATCH = RayPatch(
    target="ray._private.node.Node.start_api_server",
    replacement=lambda *args, **kwargs: None,
    caller="ray._private.node.Node.start_head_processes",
    consequence="query cloud metadata servers",
)


@contextmanager
def apply_patches(patches: Sequence[RayPatch]) -> Iterator[None]:
    """Apply `patches` in a `with` block. Raise `RightOfWayError` if one no longer applies."""
    with ExitStack() as stack:
        for patch in patches:
            try:
                _check_caller(patch)
                stack.enter_context(mock.patch(patch.target, patch.replacement))
                if patch.environment:
                    constant, value = patch.environment
                    stack.enter_context(
                        mock.patch.dict(os.environ, {resolve_name(constant): value})
                    )
            except (AttributeError, ImportError) as error:
                raise RightOfWayError(
                    f"Ray was not started: the patch of {patch.target} does not apply to Ray "
                    f"{version('ray')} ({error}), so it could {patch.consequence}; reinstall the "
                    "ray extra, which selects a supported version"
                ) from None
        yield


def _check_caller(patch: RayPatch) -> None:
    """Inspect the caller's bytecode: calling it could open the socket that the patch prevents."""
    attribute = patch.target.rpartition(".")[2]
    if attribute not in inspect.unwrap(resolve_name(patch.caller)).__code__.co_names:
        raise AttributeError(f"{patch.caller} does not use {attribute}")
