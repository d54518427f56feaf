"""Samples the default policy's training episodes in the twin."""

from collections.abc import Sequence

import numpy as np

from rightofway.engine.metrics import PEDESTRIAN_DELAY_METRIC
from rightofway.engine.twin.simulator import Twin
from rightofway.jit.records import Array
from rightofway.scenario.perturbations import Perturbation
from rightofway.tasks.base.sim_batch import EpisodeState
from rightofway.tasks.base.task_spec import PLAN
from rightofway.tasks.signals.config import SignalConfig
from rightofway.tasks.signals.evaluation import run_in_twin
from rightofway.tasks.signals.runtime.controller import SignalController
from rightofway.tasks.signals.runtime.signal_system import SignalSystem
from rightofway.tasks.signals.runtime.twin_episode import start_episode

_EXACT_DEMAND_PROBABILITY = 0.3  # of an episode with the scenario's unmodified trips
# So that the policy generalises.
_DEMAND_SCALES, _SCALED_DEMAND_PROBABILITY = (0.2, 0.5, 1.5, 2.0), 0.2
_TARGET_PEDESTRIAN_DELAY_RATIO, _MAX_PEDESTRIAN_WEIGHT = 0.95, 10.0


class EpisodeSampler:
    """Holds the twin and the signals of a training. With `flows_veh_h` None, it is portable.

    `bottlenecks` are signals that could reduce their local delay by moving a queue elsewhere.
    """

    def __init__(
        self,
        twin: Twin,
        config: SignalConfig,
        flows_veh_h: Array | None,
        bottlenecks: Sequence[int] = (),
        vary: bool = True,
    ) -> None:
        scenario = twin.scenario
        self.twin, self.flows_veh_h, self.bottlenecks = twin, flows_veh_h, list(bottlenecks)
        self.signals = SignalSystem(
            scenario.network, scenario.programs, flows_veh_h, config, scenario.additionals
        )
        self.pedestrian_weight, self._vary = 1.0, vary
        self._demand_scales = [scale for scale in _DEMAND_SCALES if scale < 1 or not bottlenecks]

    def sample_episode(self, rng: np.random.Generator, start_fraction: float = 0.0) -> EpisodeState:
        """Return a new episode, which begins at `start_fraction` of the scenario's window."""
        config, perturbation, sample = self.twin.scenario.config, None, rng.random()
        begin_s = config.begin_s + (config.end_s - config.begin_s) * start_fraction // 1
        if self._vary and sample < _SCALED_DEMAND_PROBABILITY:
            perturbation = Perturbation(kind="level", level=rng.choice(self._demand_scales))
        vary = self._vary and _SCALED_DEMAND_PROBABILITY <= sample < 1 - _EXACT_DEMAND_PROBABILITY
        sim_state = self.twin.create_state(
            _sample_seed(rng), (begin_s, config.end_s), vary, case=perturbation
        )
        return start_episode(self.signals, sim_state)

    def update_pedestrian_weight(
        self, controller: SignalController, rng: np.random.Generator
    ) -> None:
        """Raise `pedestrian_weight` while pedestrian delay exceeds its target, or else lower it."""
        if not len(self.twin.network_model.walks):
            return
        seeds = [_sample_seed(rng), _sample_seed(rng)]
        policy_delay_s, plan_delay_s = (
            sum(
                run.metrics.get(PEDESTRIAN_DELAY_METRIC, 0.0) + 1
                for run in run_in_twin(self.twin, candidate, seeds)
            )
            for candidate in (controller, SignalController(PLAN))
        )
        weight = self.pedestrian_weight * min(
            policy_delay_s / plan_delay_s / _TARGET_PEDESTRIAN_DELAY_RATIO, 1.5
        )
        self.pedestrian_weight = min(max(weight, 1.0), _MAX_PEDESTRIAN_WEIGHT)


def _sample_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(1 << 32, 1 << 62))  # far above the seeds used for evaluation
