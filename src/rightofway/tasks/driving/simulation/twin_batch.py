"""The driving backend on the twin, which steps many simulations in one call."""

import numpy as np

from rightofway.engine.twin.lane_lists import remove_from_lane
from rightofway.engine.twin.network_model import NetworkModel
from rightofway.engine.twin.simulator import Twin
from rightofway.engine.twin.state import ARRIVED, SimulationState, get_state_at
from rightofway.engine.twin.step import advance_simulation
from rightofway.errors import InputError
from rightofway.jit.decorators import get_unchecked_overload, jit_entry, jit_kernel
from rightofway.jit.records import NONE, Array, Row, Table, allocate_batch, get_batch_item
from rightofway.scenario.network import VEHICLE_CLASSES
from rightofway.tasks.driving.geometry.lane_geometry import (
    LaneGeometry,
    get_lane_point,
    get_lane_station,
)
from rightofway.tasks.driving.simulation.backend import (
    WARMUP_RANGE_S,
    DrivingBackend,
    DrivingMap,
    TripRequest,
    sample_warmup_s,
)
from rightofway.tasks.driving.simulation.dynamics import compute_pose_from_ends
from rightofway.tasks.driving.simulation.prefetch import prefetch_rows
from rightofway.tasks.driving.simulation.scene import (
    SENSING_RANGE_M,
    STEP_S,
    TIME_LIMIT_S,
    SceneBatch,
)
from rightofway.tasks.driving.simulation.step import DrivingStepOptions

_STATE_COUNT, _FIRST_SEED = 128, 1 << 20
_PREFETCHED_LANES = 256
_MAX_BYTES = 4 << 30
# SUMO's defaults, since the twin's vehicles have no width.
_WIDTHS = {"bicycle": 0.65, "moped": 0.78, "motorcycle": 0.9, "delivery": 2.16, "emergency": 2.16}
_WIDTHS |= {"truck": 2.4, "tram": 2.4, "bus": 2.5, "trailer": 2.55, "coach": 2.6}
_WIDTH_M = np.array([_WIDTHS.get(name, 1.8) for name in VEHICLE_CLASSES])


class InitialStateCache:
    """Warmed-up states from across the scenario's time window, each created on first use.

    A warm-up costs more than a trip, so a trip starts from a copy of a cached state.
    """

    def __init__(self, twin: Twin) -> None:
        self.twin, self._span_s = twin, WARMUP_RANGE_S[1] + TIME_LIMIT_S
        departs_s = np.sort(twin.scenario.demand.trips["depart_s"])
        window_counts = departs_s.searchsorted(departs_s + self._span_s) - np.arange(len(departs_s))
        self.vehicle_capacity = int(window_counts.max())
        self._states: dict[int, list[Array]] = {}

    def create_state(self, index: int) -> SimulationState:
        config, rng = self.twin.scenario.config, np.random.default_rng(_FIRST_SEED + index)
        begin_s = rng.uniform(config.begin_s, max(config.end_s - self._span_s, config.begin_s))
        window_s = begin_s, begin_s + self._span_s
        state = self.twin.create_state(
            _FIRST_SEED + index, window_s, capacity=self.vehicle_capacity
        )
        # Pedestrians are removed, since the ego does not detect them.
        state = state._replace(
            pedestrians=state.pedestrians[:0], active_pedestrians=state.active_pedestrians[:0]
        )
        advance_simulation(
            self.twin.network_model,
            state,
            self.twin.network_model.count_steps(sample_warmup_s(config, rng)),
        )
        return state

    @property
    def mean_vehicle_count(self) -> float:
        """The mean number of vehicles on the network at one time."""
        return float(
            np.mean([self.create_state(index).counters["running_count"][0] for index in range(8)])
        )

    def sample_state(self, rng: np.random.Generator) -> list[Array]:
        if (index := int(rng.random() * _STATE_COUNT)) not in self._states:
            self._states[index] = _as_bytes(self.create_state(index))
        return self._states[index]


class TwinDrivingBackend(DrivingBackend):
    def __init__(
        self,
        driving_map: DrivingMap,
        options: DrivingStepOptions,
        initial_states: InitialStateCache,
        num_envs: int,
    ) -> None:
        sample = initial_states.create_state(0)
        if (
            max_envs := _MAX_BYTES // sum(field.nbytes for field in sample) - _STATE_COUNT
        ) < num_envs:
            raise InputError(
                f"{initial_states.twin.scenario.config.path}: worlds is {num_envs}, which needs "
                f"over {_MAX_BYTES >> 30} GiB; it must be at most {max(max_envs, 0)}"
            )
        super().__init__(driving_map, options, num_envs, initial_states.vehicle_capacity)
        self._initial_states = initial_states
        self._network_model = initial_states.twin.network_model
        self._states = allocate_batch(sample, num_envs)
        self._state_bytes = [
            _as_bytes(get_batch_item(self._states, index)) for index in range(num_envs)
        ]
        self._arrays = self._network_model, driving_map.lane_geometry, self._states, self.scenes
        self._step_kernel = get_unchecked_overload(step_traffic, *self._arrays, np.arange(num_envs))

    def _init_traffic(
        self, index: int, request: TripRequest, legs: Table, rng: np.random.Generator
    ) -> None:
        for target, source in zip(
            self._state_bytes[index], self._initial_states.sample_state(rng), strict=True
        ):
            target[...] = source

    def _detect_traffic(self, indices: Array) -> None:
        """Also advances the traffic, so that each state is loaded from memory only once."""
        self._step_kernel(*self._arrays, indices)


def _as_bytes(state: SimulationState) -> list[Array]:
    return [field.view(np.uint8) for field in state]


@jit_entry
def step_traffic(
    network_model: NetworkModel,
    geometry: LaneGeometry,
    states: SimulationState,
    scenes: SceneBatch,
    indices: Array,
) -> None:
    for position, index in enumerate(indices):
        _prefetch_state(states, scenes, indices[min(position + 1, len(indices) - 1)])
        state, ego, drivers = get_state_at(states, index), scenes.egos[index], scenes.drivers[index]
        if ego.step:
            _apply_commands(state, ego, drivers)
            advance_simulation(network_model, state, 1)
            ego.vehicle_s += state.counters[0].running_count * STEP_S
        for head in range(scenes.aspects.shape[1]):
            scenes.aspects[index, head] = state.aspects[head]
        _detect_vehicles(network_model, geometry, state, ego, drivers, scenes.others[index])


@jit_kernel
def _prefetch_state(states: SimulationState, scenes: SceneBatch, index: int) -> None:
    for vehicle_index in states.running_vehicles[index, : states.counters[index, 0].running_count]:
        prefetch_rows(states.vehicles[index], vehicle_index, vehicle_index + 1)
        prefetch_rows(scenes.drivers[index], vehicle_index, vehicle_index + 1)
    prefetch_rows(states.lanes[index], 0, min(states.lanes.shape[1], _PREFETCHED_LANES))
    prefetch_rows(scenes.others[index], 0, scenes.egos[index].other_count)


@jit_kernel
def _apply_commands(state: SimulationState, ego: Row, drivers: Table) -> None:
    counters, retained_count = state.counters[0], 0
    for vehicle_index in state.running_vehicles[: counters.running_count]:
        vehicle, driver = state.vehicles[vehicle_index], drivers[vehicle_index]
        if driver.last_detected_step == ego.step:
            if driver.is_removed:
                remove_from_lane(state, vehicle_index)
                vehicle.status, vehicle.lane = ARRIVED, NONE
                continue
            vehicle.advised_m_s = min(vehicle.advised_m_s, driver.speed_cap_m_s)
            if driver.keeps_lane:
                vehicle.next_lane_change_check_s = max(
                    vehicle.next_lane_change_check_s, counters.time_s + 2 * STEP_S
                )
        state.running_vehicles[retained_count] = vehicle_index
        retained_count += 1
    counters.running_count = retained_count


@jit_kernel
def _detect_vehicles(
    network_model: NetworkModel,
    geometry: LaneGeometry,
    state: SimulationState,
    ego: Row,
    drivers: Table,
    others: Table,
) -> None:
    count = 0
    for vehicle_index in state.running_vehicles[: state.counters[0].running_count]:
        vehicle, driver = state.vehicles[vehicle_index], drivers[vehicle_index]
        station = geometry.stations[
            get_lane_station(geometry.lanes[vehicle.lane], vehicle.position_m)[0]
        ]
        if (station.x - ego.x) ** 2 + (station.y - ego.y) ** 2 < SENSING_RANGE_M**2 and count < len(
            others
        ):
            other, lane_route = others[count], network_model.lane_routes[vehicle.lane_route]
            _write_vehicle_pose(
                geometry, vehicle, driver.shift_m * (driver.last_detected_step == ego.step), other
            )
            other.driver, other.next_lane = (
                vehicle_index,
                network_model.lane_routes[lane_route.next].lane if lane_route.link >= 0 else NONE,
            )
            count += 1
    ego.other_count = count


@jit_kernel
def _write_vehicle_pose(geometry: LaneGeometry, vehicle: Row, shift_m: float, other: Row) -> None:
    lane, back_m = geometry.lanes[vehicle.lane], vehicle.position_m - vehicle.length_m
    front = get_lane_point(geometry, lane, vehicle.position_m, shift_m)
    if back_m < 0 and vehicle.previous_lane != NONE:
        lane = geometry.lanes[vehicle.previous_lane]
        back_m += lane.length_m
    back = get_lane_point(geometry, lane, back_m, shift_m)
    other.x, other.y, other.cos, other.sin = compute_pose_from_ends(front, back, vehicle.length_m)
    other.length_m, other.width_m = vehicle.length_m, _WIDTH_M[vehicle.vehicle_class]
    other.lane, other.position_m = vehicle.lane, vehicle.position_m
    other.speed_m_s = vehicle.speed_m_s
