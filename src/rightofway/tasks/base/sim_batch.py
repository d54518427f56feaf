"""The base of the environments that a `ControlLoop` runs, and its twin and SUMO backends."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from rightofway.cluster import local_pool
from rightofway.engine.base import DETECTION
from rightofway.engine.sumo.episode import SumoRun
from rightofway.engine.twin.simulator import Twin, TwinEngine, compute_state_metrics
from rightofway.engine.twin.state import SimulationState
from rightofway.jit.decorators import get_unchecked_overload
from rightofway.jit.records import Array, Table, allocate_batch, copy_into, get_batch_item
from rightofway.scenario.config import ScenarioConfig
from rightofway.scenario.flows import estimate_max_trips
from rightofway.tasks.base.batch_env import BatchEnv
from rightofway.tasks.base.control_loop import EngineControlLoop

TIME_TOLERANCE_S = 1e-6  # times are sums of steps, and so not exact
_MAX_DEMAND_FACTOR = 1.4  # of a demand variation, relative to the scenario
_MIN_CPU_S_PER_THREAD = 150e-6  # for less work, dispatching costs more than it saves


class EpisodeState(NamedTuple):
    """A simulation state and its controller state, which has the agents' `requests`."""

    state: SimulationState
    controller_state: Any


class ControlBatchEnv(BatchEnv):
    """Simulations of a scenario, in which each step runs to the agents' next decision.

    A subclass sets `_backend`, passes it decoded actions, and reads its `observation_buffers`.
    """

    _backend: "TwinBackend | SumoBackend"

    def __init__(self, names: list[str], num_envs: int, engine: str, end_s: float) -> None:
        super().__init__(names, num_envs, engine)
        self._end_s = end_s

    def get_metrics(self, index: int) -> dict[str, float]:
        return self._backend.get_metrics(index)

    def close(self) -> None:
        self._backend.close()

    def _get_done(self) -> Array:
        return self._backend.observation_buffers.time_s[:, 0] > self._end_s - TIME_TOLERANCE_S


class TwinBackend:
    """Steps a batch of twin simulations in a kernel, on several threads.

    Args:
        twin: The twin to run.
        start_episode: Creates an episode from a new simulation state.
        observation_buffer: The buffer of one simulation, used as a template.
        step_batch: A kernel that takes `static_arguments`, the episodes, the observation buffers,
            a detection buffer, the first and end simulation indices, and the end time.
        static_arguments: The leading arguments of `step_batch`.
        num_envs: The number of simulations.
        vary: Whether to randomise the demand of each episode.
        cpu_s_per_decision: The approximate cost of one step of one simulation.
        request_indices: The rows of `requests` that the agents write.
        extra_detection_count: Rows to add to each detection buffer.
    """

    def __init__(
        self,
        twin: Twin,
        start_episode: Callable[[SimulationState], EpisodeState],
        observation_buffer: Any,
        step_batch: Callable[..., None],
        static_arguments: tuple[Any, ...],
        *,
        num_envs: int,
        vary: bool,
        cpu_s_per_decision: float,
        request_indices: Array | slice = slice(None),
        extra_detection_count: int = 0,
    ) -> None:
        self._twin = twin
        self._start_episode = start_episode
        self._vary = vary
        self._request_indices = request_indices
        demand = twin.scenario.demand
        levels = (case.compute_demand_levels(twin.scenario).mean() for case in twin.cases)
        demand_factor = _MAX_DEMAND_FACTOR * max([1, *levels]) if vary else 1
        self._vehicle_capacity = (
            int(estimate_max_trips(demand.trips, demand.flows) * demand_factor) + 8 * vary
        )
        self._episodes = allocate_batch(
            start_episode(twin.create_state(0, capacity=self._vehicle_capacity)), num_envs
        )
        self.episodes = [get_batch_item(self._episodes, index) for index in range(num_envs)]
        self.observation_buffers = allocate_batch(observation_buffer, num_envs)
        self._arguments = *static_arguments, self._episodes, self.observation_buffers
        thread_count = int(
            np.clip(
                num_envs * cpu_s_per_decision // _MIN_CPU_S_PER_THREAD,
                1,
                min(local_pool.get_cpu_count(), num_envs),
            )
        )
        bounds = np.linspace(0, num_envs, thread_count + 1).astype(int).tolist()
        detection_capacity = self.episodes[0].state.max_detections + extra_detection_count
        self._partitions = [
            (np.empty(detection_capacity, DETECTION), *span) for span in pairwise(bounds)
        ]
        self._step_batch = get_unchecked_overload(
            step_batch, *self._arguments, *self._partitions[0], 0.0
        )

    def start_episodes(self, seeds: dict[int, int]) -> None:
        for index, seed in seeds.items():
            state = self._twin.create_state(seed, vary=self._vary, capacity=self._vehicle_capacity)
            copy_into(self.episodes[index], self._start_episode(state))
            self._step_batch(
                *self._arguments, self._partitions[0][0], index, index + 1, state.time_s
            )

    def run_to_decision(self, requests: Array) -> None:
        self._episodes.controller_state.requests[:, self._request_indices] = requests
        end_s = self._twin.scenario.config.end_s
        local_pool.map_in_threads(
            lambda partition: self._step_batch(*self._arguments, *partition, end_s),
            self._partitions,
        )

    def get_snapshot(self, index: int) -> tuple[Any, Table]:
        episode = self.episodes[index]
        return episode.controller_state, TwinEngine(
            self._twin.network_model, episode.state
        ).observe()

    def get_metrics(self, index: int) -> dict[str, float]:
        return compute_state_metrics(self._twin, self.episodes[index].state)

    def close(self) -> None:
        pass


class SumoBackend:
    """Runs each simulation in its own process, since libsumo holds only one per process."""

    def __init__(
        self,
        config: ScenarioConfig,
        create_loop: Callable[[Any], EngineControlLoop],
        observation_buffer: Any,
        num_envs: int,
    ) -> None:
        self._actors = [
            local_pool.ProcessActor(_SumoSimulation, config, create_loop) for _ in range(num_envs)
        ]
        self._snapshots: dict[int, tuple[Any, Table]] = {}
        self.observation_buffers = allocate_batch(observation_buffer, num_envs)

    def start_episodes(self, seeds: dict[int, int]) -> None:
        self._call_actors("start_episode", seeds)

    def run_to_decision(self, requests: Array) -> None:
        self._call_actors("run_to_decision", dict(enumerate(requests)))

    def get_snapshot(self, index: int) -> tuple[Any, Table]:
        return self._snapshots[index]

    def get_metrics(self, index: int) -> dict[str, float]:
        return self._actors[index].call_method("finish_run").result()

    def close(self) -> None:
        for actor in self._actors:
            actor.close()

    def _call_actors(self, method: str, arguments: dict[int, Any]) -> None:
        futures = {
            index: self._actors[index].call_method(method, argument)
            for index, argument in arguments.items()
        }
        for index, future in futures.items():
            observation_buffer, self._snapshots[index] = future.result()
            copy_into(get_batch_item(self.observation_buffers, index), observation_buffer)


class _SumoSimulation:
    def __init__(
        self, config: ScenarioConfig, create_loop: Callable[[Any], EngineControlLoop]
    ) -> None:
        self._config, self._create_loop = config, create_loop
        self._run: Any = None

    def start_episode(self, seed: int) -> tuple[Any, tuple[Any, Table]]:
        self.close()
        self._run = SumoRun(self._config, seed % 2**31)
        self._loop = self._create_loop(self._run.sumo)
        return self._capture_snapshot()

    def run_to_decision(self, requests: Array) -> tuple[Any, tuple[Any, Table]]:
        loop = self._loop
        loop.set_requests(requests)
        with self._run.translate_errors():
            while loop.engine.time_s < self._config.end_s and not loop.is_decision_due():
                loop.step()
                loop.engine.step()
        return self._capture_snapshot()

    def finish_run(self) -> dict[str, float]:
        return self._run.finish_run()

    def close(self) -> None:
        if self._run:
            self._run.close()

    def _capture_snapshot(self) -> tuple[Any, tuple[Any, Table]]:
        loop = self._loop
        loop.write_observations()
        return get_batch_item(loop.observation_buffers, 0), (
            loop.controller_state,
            loop.detections,
        )
