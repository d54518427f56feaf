"""The amount of work in one `train_iteration`.

It is estimated from array sizes and never timed, so that a seed reproduces a run exactly.
"""

from rightofway.learn.common.env_adapter import EnvAdapter
from rightofway.learn.common.networks import Network, count_multiplications

ITERATION_BUDGET_S = 0.1

_MULTIPLICATIONS_PER_S = 2e10  # approximately, on one core


def estimate_step_s(env: EnvAdapter) -> float:
    return 1e-3 * max(1, env.num_agents / 64)


def estimate_update_s(network: Network, env: EnvAdapter, batch_size: int, passes: int) -> float:
    """Estimate one update's duration. `passes` counts 1 per forward pass, or 3 with a backward."""
    return passes * (
        1e-5 + batch_size * count_multiplications(network, env.spaces) / _MULTIPLICATIONS_PER_S
    )
