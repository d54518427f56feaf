"""Several SUMO simulations of the driving task, each in its own process."""

from typing import Any

from rightofway.cluster import local_pool
from rightofway.jit.records import Array
from rightofway.tasks.driving.simulation.backend import DrivingBackend, DrivingMap, TripRequest
from rightofway.tasks.driving.simulation.step import DrivingStepOptions
from rightofway.tasks.driving.simulation.sumo_sim import SumoDrivingBackend


class SumoPoolBackend(DrivingBackend):
    """Runs one process for each ego, since libsumo holds one simulation, and copies the scenes."""

    def __init__(
        self, driving_map: DrivingMap, options: DrivingStepOptions, config: Any, num_envs: int
    ) -> None:
        super().__init__(driving_map, options, num_envs, 0)
        map_arguments = (
            driving_map.network,
            driving_map.programs,
            driving_map.net_file,
            driving_map.config,
        )
        self._workers = [
            local_pool.ProcessActor(_Worker, map_arguments, options, config)
            for _ in range(num_envs)
        ]

    def start_trips(self, requests: dict[int, TripRequest]) -> None:
        self._call_workers("start_trips", requests)

    def advance_trips(self, controls: Array) -> None:
        self._call_workers("advance_trips", dict(enumerate(controls)))

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def _call_workers(self, method: str, arguments: dict[int, Any]) -> None:
        futures = {
            index: self._workers[index].call_method(method, argument)
            for index, argument in arguments.items()
        }
        for index, future in futures.items():
            for name, rows in future.result().items():
                getattr(self.scenes, name)[index] = rows[0]


class _Worker:
    def __init__(
        self, map_arguments: tuple[Any, ...], options: DrivingStepOptions, config: Any
    ) -> None:
        self._backend = SumoDrivingBackend(DrivingMap(*map_arguments), options, config)
        self.close = self._backend.close

    def start_trips(self, request: TripRequest) -> dict[str, Array]:
        self._backend.start_trips({0: request})
        return self._get_scene_rows("routes")

    def advance_trips(self, controls: Array) -> dict[str, Array]:
        self._backend.advance_trips(controls[None])
        return self._get_scene_rows()

    def _get_scene_rows(self, *extra_names: str) -> dict[str, Array]:
        names = "egos", "others", "aspects", "terms", "observations", *extra_names
        return {name: getattr(self._backend.scenes, name) for name in names}
