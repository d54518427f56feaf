"""Detection of diverged training."""

import math

from rightofway.errors import DivergedError


def check_finite(metrics: dict[str, float]) -> dict[str, float]:
    """Return `metrics`, or raise `DivergedError` if one is not finite."""
    # Report a loss first, because other non-finite metrics follow from it.
    for name in sorted(metrics, key=lambda name: not name.endswith("loss")):
        if not math.isfinite(metrics[name]):
            raise DivergedError(
                f"training diverged: {name} is {metrics[name]}. Lower learning_rate, and check "
                "that the rewards and observations are finite and not huge"
            )
    return metrics
