"""Compiles a first training's kernels in two processes, because Numba compiles on one core."""

from contextlib import closing

import numpy as np

from rightofway.cluster.local_pool import ProcessActor, get_cpu_count
from rightofway.engine.base import DETECTION
from rightofway.engine.twin.simulator import Twin, TwinEngine
from rightofway.jit.decorators import is_cached
from rightofway.scenario.loader import load_scenario
from rightofway.tasks.signals.config import SignalConfig
from rightofway.tasks.signals.evaluation import run_in_twin
from rightofway.tasks.signals.runtime.control_step import apply_control, update_sensors
from rightofway.tasks.signals.runtime.controller import SignalController
from rightofway.tasks.signals.training.episode_sampler import EpisodeSampler
from rightofway.tasks.signals.training.rollout_kernel import collect_rollout
from rightofway.tasks.signals.training.rollout_worker import (
    RewardAssignment,
    RolloutWorker,
    allocate_rollout_buffer,
)


def compile_in_parallel(controller: SignalController) -> None:
    """Compile the inner kernels first, so each process can load the other's from the cache."""
    if is_cached(collect_rollout) or get_cpu_count() == 1:
        return
    local = _KernelCompiler(controller)
    with closing(ProcessActor(_KernelCompiler, controller)) as remote:
        control_future = remote.call_method("compile_control")
        local.compile_engine()
        control_future.result()
        rollout_future = remote.call_method("compile_rollout")
        local.compile_evaluation()
        rollout_future.result()


class _KernelCompiler:
    """Calls the kernels on a small built-in scenario. Their signatures suit every scenario."""

    def __init__(self, controller: SignalController) -> None:
        scenario = load_scenario("grid", seconds=10)
        self._controller = controller
        self._sampler = EpisodeSampler(Twin(scenario), SignalConfig(), None)
        _, self._params = controller.bind_network(scenario.network, scenario.programs)

    def compile_engine(self) -> None:
        TwinEngine(self._sampler.twin.network_model, self._sampler.twin.create_state(0))

    def compile_control(self) -> None:
        tables = self._sampler.signals.tables
        controller_state = self._sampler.signals.create_controller_state(0.0)
        update_sensors(tables, controller_state, np.zeros(0, DETECTION), 0, 0.0)
        apply_control(tables, self._params, controller_state, 0.0)

    def compile_evaluation(self) -> None:
        run_in_twin(self._sampler.twin, self._controller, [0])

    def compile_rollout(self) -> None:
        row_count = len(self._sampler.signals.controlled)
        worker = RolloutWorker(RewardAssignment(self._sampler), [0], 0.0)
        buffer = allocate_rollout_buffer([self._sampler], row_count)
        worker.collect_rollout(self._params, 1.0, 1.0, buffer, slice(0, row_count))

    def close(self) -> None:
        """Do nothing. `ProcessActor` requires this method."""
