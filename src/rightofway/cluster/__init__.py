"""Worker pools: local threads and processes, or a Ray cluster."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext

from rightofway.cluster.local_pool import Pool
from rightofway.errors import InputError


def open_pool(ray_address: str | None) -> AbstractContextManager[Pool]:
    """Open a pool on the Ray cluster at `ray_address`, or a local pool if it is None."""
    return nullcontext(Pool()) if ray_address is None else ray_pool(ray_address)


@contextmanager
def ray_pool(address: str) -> Iterator[Pool]:
    """Connect to a Ray cluster for the duration of a `with` block.

    If the caller has already called `ray.init`, that cluster is used regardless of `address`,
    and is left running.

    Args:
        address: A head node's `HOST:PORT`, `auto` for a running cluster, or `local` to start
            one on this machine that binds to loopback only.

    Yields:
        A pool that runs its work on the cluster.

    Raises:
        InputError: Ray is not installed, or `address` is malformed or unreachable.
        RightOfWayError: The installed version of Ray cannot be restricted to this machine.
    """
    try:
        from rightofway.cluster.ray_cluster import RayPool
        from rightofway.cluster.ray_connection import connect_to_ray
    except ImportError as error:
        raise InputError(
            f"ray is {address!r}, but Ray cannot be loaded ({error}); install the ray extra, "
            "on Python 3.14 or earlier"
        ) from None

    with connect_to_ray(address), closing(RayPool()) as pool:
        yield pool
