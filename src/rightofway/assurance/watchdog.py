"""Calls a policy that may raise, hang, or return NaN or the wrong shape."""

import math
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

import numpy as np

from rightofway.errors import InputError
from rightofway.jit.records import Array

_FIRST_CALL_TIMEOUT_S = 10.0  # the minimum; many libraries compile or load on the first call

_Call = tuple[Future[Array], tuple[Any, ...]]


class PolicyError(Exception):
    """A failure of the policy. The message completes a sentence that begins "the policy"."""


class ActionShapeError(InputError):
    """The policy returned the wrong number of values."""


def wrap_with_checks(
    policy: Callable[[Array, Array], Any], action_shape: tuple[int, ...], timeout_s: float | None
) -> Callable[[Array, Array], Array]:
    """Return `policy` with output of shape [agent, *action_shape].

    With a `timeout_s` it runs under a `Watchdog`, and any failure raises `PolicyError`. With None,
    for a controller that has no fallback, output of the wrong size raises `ActionShapeError`.
    """

    def compute_actions(observations: Array, masks: Array) -> Array:
        actions, action_size = np.asarray(policy(observations, masks)), math.prod(action_shape)
        if actions.size != len(masks) * action_size:
            raise ActionShapeError(
                f"the policy returned an action of shape {actions.shape[1:]}; "
                f"expected {'one number' if action_size == 1 else f'{action_size} numbers'}"
            )
        return actions.reshape(len(masks), *action_shape)

    return compute_actions if timeout_s is None else Watchdog(compute_actions, timeout_s)


class Watchdog:
    """Runs `policy` in a daemon thread, which is abandoned if it hangs.

    A call raises `PolicyError` if the policy raises, exceeds `timeout_s` or is not finite.
    """

    def __init__(self, policy: Callable[..., Any], timeout_s: float) -> None:
        self._timeout_s, self._calls = timeout_s, SimpleQueue[_Call | None]()
        self._future: Future[Array] | None = None
        threading.Thread(target=_serve_calls, args=(policy, self._calls), daemon=True).start()
        weakref.finalize(self, self._calls.put, None)

    def __call__(self, *arguments: Any) -> Array:
        timeout_s = self._timeout_s if self._future else max(self._timeout_s, _FIRST_CALL_TIMEOUT_S)
        if self._future and not self._future.done():
            raise PolicyError("has still not answered")
        self._future = Future()
        self._calls.put((self._future, arguments))
        try:
            error = self._future.exception(timeout_s)
        except TimeoutError:
            raise PolicyError(f"missed its deadline of {timeout_s:g} s") from None
        if isinstance(error, ActionShapeError):
            raise PolicyError(str(error).removeprefix("the policy ")) from error
        if error:
            raise PolicyError(f"raised {type(error).__name__}: {error}") from error
        if not np.isfinite(self._future.result()).all():
            raise PolicyError("gave NaN")
        return self._future.result()


def _serve_calls(policy: Callable[..., Any], calls: SimpleQueue[_Call | None]) -> None:
    for future, arguments in iter(calls.get, None):
        try:
            future.set_result(np.asarray(policy(*arguments), float))
        except BaseException as error:  # even sys.exit must lead to the fallback
            future.set_exception(error)
