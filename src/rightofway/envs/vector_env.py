"""Any task as a Gymnasium vector environment: one call steps every simulation, on all cores."""

from typing import Any

from rightofway.envs.base import create_batch_env
from rightofway.tasks.base.vector_adapter import BatchVectorEnv


class TrafficVectorEnv(BatchVectorEnv):
    """The vector entry point of the registered environments. `num_envs` counts agents."""

    def __init__(self, num_envs: int = 1, **options: Any) -> None:
        super().__init__(create_batch_env(num_envs, **options))
        self.render_mode = options.get("render_mode")
