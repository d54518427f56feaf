"""Online learning, while the controller is attached.

A meter's effect is delayed by minutes and very noisy, so exploring on the road would take months.
Instead, the twin's drivers are calibrated to the observed ones, and training continues in the twin.
"""

from collections import deque
from dataclasses import replace
from typing import Any

import numpy as np

from rightofway.cluster.local_pool import Pool
from rightofway.engine.twin.simulator import Twin, TwinEngine
from rightofway.jit.records import Array, Table
from rightofway.scenario.motorways import JAM_SPACING_M
from rightofway.tasks.base.task_spec import TrainingConfig
from rightofway.tasks.ramps.runtime.control_loop import RampControlLoop
from rightofway.tasks.ramps.runtime.controller import RampController
from rightofway.tasks.ramps.runtime.meter_system import KERB, MeterTables
from rightofway.tasks.ramps.training.es_trainer import ES_DEFAULTS, RampEsTrainer

_SAMPLE_INTERVAL_S, _TRAINING_INTERVAL_S, _MAX_SAMPLES = 10.0, 60.0, 60
_MIN_SPEED_M_S, _MAX_HEADWAY_S = 12.0, 4.0
_MIN_PAIRS = 200
_QUANTILES = 0.25, 0.9  # of headways, for constrained drivers, and of speeds, for free ones
_MAX_SCALE = 2.0


class OnlineLearner:
    def __init__(self, task: Any, controller: RampController) -> None:
        self.controller, self._twin, self._tables = controller, task.twin, task.meters.tables
        training_config = TrainingConfig(
            portable="offsets" not in controller.parameters, learner=ES_DEFAULTS
        )
        self._trainer = RampEsTrainer(task, task.meters, controller, training_config, Pool())
        self._twin_statistics = _compute_driver_statistics(self._sample_twin(task.twin))
        self._samples = deque[Array](maxlen=_MAX_SAMPLES)
        self._sampled_s = self._trained_s = -np.inf

    def update_policy(self, loop: RampControlLoop, now_s: float) -> None:
        if not 0 <= now_s - self._sampled_s < _SAMPLE_INTERVAL_S:
            self._sampled_s = now_s
            self._samples.append(_measure_following(self._tables, loop.detections))
        if 0 <= now_s - self._trained_s < _TRAINING_INTERVAL_S:
            return
        self._trained_s, statistics = now_s, _compute_driver_statistics(list(self._samples))
        if statistics is not None and self._twin_statistics is not None:
            self._trainer.twin = self._scale_drivers(
                *(statistics / self._twin_statistics).clip(1 / _MAX_SCALE, _MAX_SCALE)
            )
            self._trainer.train_iteration(0.0)
            learned = self._trainer.get_controller()
            self.controller = replace(self.controller, parameters=learned.parameters)
            loop.params.weights[:] = learned.build_params(loop.meters).weights

    def _scale_drivers(self, headway_factor: float, speed_factor: float) -> Twin:
        types = self._twin.scenario.demand.types.copy()
        types["headway_s"] *= headway_factor
        types["speed_factor"] *= speed_factor
        return self._twin.with_types(types)

    def _sample_twin(self, twin: Twin) -> list[Array]:
        engine, samples = TwinEngine(twin.network_model, twin.create_state(0)), []
        while engine.time_s < twin.scenario.config.end_s:
            engine.step(twin.network_model.count_steps(_SAMPLE_INTERVAL_S))
            samples.append(_measure_following(self._tables, engine.observe()))
        return samples


def _measure_following(tables: MeterTables, detections: Table) -> Array:
    """Return the headway and speed of each mainline follower in flowing traffic."""
    roles = tables.lanes["role"][detections["lane"]]
    mainline = detections[(roles > 0) & (roles <= KERB)]
    mainline = mainline[np.lexsort((mainline["position_m"], mainline["lane"]))]
    speeds = mainline["speed_m_s"][:-1]
    headways_s = (np.diff(mainline["position_m"]) - JAM_SPACING_M) / speeds.clip(1.0)
    is_following = (
        (np.diff(mainline["lane"]) == 0) & (speeds > _MIN_SPEED_M_S) & (headways_s < _MAX_HEADWAY_S)
    )
    return np.column_stack([headways_s, speeds])[is_following]


def _compute_driver_statistics(samples: list[Array]) -> Array | None:
    pairs = np.concatenate(samples)
    return np.quantile(pairs, _QUANTILES, axis=0).diagonal() if len(pairs) >= _MIN_PAIRS else None
