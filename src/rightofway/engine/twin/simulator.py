"""The twin of a scenario, and the `Engine` that steps one of its simulations."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from rightofway.engine.base import DETECTION, PRIORITY_REQUEST
from rightofway.engine.metrics import TRIP_RESULT, compute_trip_metrics
from rightofway.engine.twin import detection, step
from rightofway.engine.twin.demand_sampling import randomize_departures, sample_vehicles
from rightofway.engine.twin.network_model import NetworkModel, add_routes, build_network_model
from rightofway.engine.twin.pedestrians import sample_pedestrians
from rightofway.engine.twin.signal_programs.program_set import ProgramSet
from rightofway.engine.twin.state import ARRIVED, PENDING, SimulationState, create_simulation_state
from rightofway.jit.decorators import get_unchecked_overload
from rightofway.jit.records import Array, Table
from rightofway.scenario.demand import VEHICLE_TYPE
from rightofway.scenario.flows import resample_flows
from rightofway.scenario.loader import Scenario
from rightofway.scenario.modes import MODES, get_travel_mode
from rightofway.scenario.network import VEHICLE_CLASSES
from rightofway.scenario.perturbations import Perturbation, add_breakdowns
from rightofway.scenario.signal_programs.program import Program

_MODE_OF_CLASS = np.array([MODES.index(get_travel_mode(name)) for name in VEHICLE_CLASSES])
_PEDESTRIAN_JITTER_S = 2.0, 30.0  # arrival time deviation, without and with `vary`
_PERTURBATION_PROBABILITY = 0.4  # per simulation with `vary`, if there are `cases`


class Twin:
    """Creates simulations of one scenario, without a SUMO process.

    Args:
        scenario: The compiled scenario.
        cases: The perturbations that `create_state` accepts as `case` and samples under `vary`.
    """

    def __init__(self, scenario: Scenario, cases: Sequence[Perturbation] = ()) -> None:
        closed_lanes = {case.closed_lane for case in cases if case.closed_lane}
        self.scenario = add_breakdowns(scenario, closed_lanes) if closed_lanes else scenario
        self.cases = cases
        network, demand = scenario.network, self.scenario.demand
        self._programs = ProgramSet(network, scenario.programs, scenario.config.begin_s)
        model = build_network_model(network, self._programs, scenario.step_s)
        self.network_model, self._route_ranges = add_routes(model, network, demand)

    def create_state(
        self,
        seed: int,
        window_s: tuple[float, float] | None = None,
        vary: bool = False,
        capacity: int | None = None,
        case: Perturbation | None = None,
    ) -> SimulationState:
        """Create a simulation with an empty network at the start of `window_s`.

        Args:
            seed: Seeds the demand and the drivers. Equal arguments give equal states.
            window_s: The begin and end of departures. Defaults to the scenario's time range.
            vary: Whether to randomize the demand, for training.
            capacity: The fixed row count of the vehicle table. Defaults to the departure count.
            case: A perturbation to apply to the demand.

        Returns:
            The initial state.
        """
        scenario, demand, rng = self.scenario, self.scenario.demand, np.random.default_rng(seed)
        if vary and self.cases and rng.random() < _PERTURBATION_PROBABILITY:
            case = self.cases[int(rng.integers(len(self.cases)))]
        departures = (
            case.sample_departures(scenario, rng) if case
            else randomize_departures(demand, rng) if vary
            else resample_flows(demand.trips, demand.flows, rng)
        )  # fmt: skip
        window_s = window_s or (scenario.config.begin_s, scenario.config.end_s)
        vehicles = sample_vehicles(demand, self._route_ranges, departures, rng, window_s, capacity)
        pedestrians = sample_pedestrians(demand.walks, rng, window_s, _PEDESTRIAN_JITTER_S[vary])
        return create_simulation_state(
            self.network_model, self._programs, vehicles, pedestrians, window_s[0]
        )

    def with_programs(self, programs: list[Program]) -> "Twin":
        """Return a copy in which the same signals run `programs`."""
        twin = copy(self)
        twin.scenario = replace(self.scenario, programs=programs)
        twin._programs = ProgramSet(self.scenario.network, programs, self.scenario.config.begin_s)
        twin.network_model = self.network_model._replace(**twin._programs.tables)
        return twin

    def with_types(self, types: Table) -> "Twin":
        """Return a copy whose vehicle types are `types`."""
        twin = copy(self)
        twin.scenario = replace(self.scenario, demand=replace(self.scenario.demand, types=types))
        return twin


def collect_trip_results(state: SimulationState) -> Table:
    now_s = state.time_s
    vehicles = state.vehicles[: state.counters["released_count"][0]]
    departed_s = np.where(vehicles["status"] == PENDING, now_s, vehicles["departed_s"])
    trips = np.zeros(len(vehicles), TRIP_RESULT)
    for name in ("time_loss_s", "waiting_s", "stops", "person_count"):
        trips[name] = vehicles[name]
    trips["mode"] = _MODE_OF_CLASS[vehicles["vehicle_class"]]
    trips["distance_m"] = vehicles["odometer_m"]
    trips["arrived"] = vehicles["status"] == ARRIVED
    trips["depart_delay_s"] = departed_s - vehicles["depart_s"]
    trips["duration_s"] = np.where(trips["arrived"], vehicles["arrived_s"], now_s) - departed_s
    return trips


def compute_lane_delays_s(model: NetworkModel, state: SimulationState) -> Array:
    """Return the person delay so far by lane. Pending vehicles count on their first lane."""
    released = state.vehicles[: state.counters["released_count"][0]]
    pending = np.flatnonzero(released["status"] == PENDING)
    lanes = model.lane_routes["lane"][released["lane_route"][pending]]
    backlog_s = np.bincount(
        lanes,
        (state.time_s - released["depart_s"][pending]) * released["person_count"][pending],
        len(state.lanes),
    )
    return state.lanes["time_loss_s"] + state.lanes["depart_delay_s"] + backlog_s


def compute_state_metrics(twin: Twin, state: SimulationState) -> dict[str, float]:
    pedestrian_delays_s = state.pedestrians["waiting_s"][
        : state.counters["released_pedestrian_count"][0]
    ].tolist()
    return compute_trip_metrics(
        collect_trip_results(state),
        pedestrian_delays_s,
        state.counters["step"][0] * twin.network_model.step_s,
    )


class TwinEngine:
    """The `Engine` protocol for one `SimulationState`."""

    def __init__(self, model: NetworkModel, state: SimulationState) -> None:
        self.network_model, self.state, self.step_s = model, state, model.step_s
        (
            self._write_detections,
            self._write_priority_requests,
            self._set_signal_states,
            self._advance_simulation,
        ) = _get_overloads(model, state)

    @property
    def time_s(self) -> float:
        return self.state.time_s

    def observe(self) -> Table:
        counters = self.state.counters[0]
        detections = np.zeros(
            counters["running_count"] + counters["active_pedestrian_count"], DETECTION
        )
        return detections[: self._write_detections(self.network_model, self.state, detections)]

    def get_priority_requests(self, requests: Table) -> None:
        self._write_priority_requests(self.network_model, self.state, requests)

    def get_vehicle_type(self, track: int) -> dict[str, float]:
        vehicle = self.state.vehicles[(self.state.vehicles["track"] == track).argmax()]
        fields = {name: vehicle[name] for name in VEHICLE_TYPE.names or ()}
        # the vehicle's factor is a sample, not the type's mean
        return fields | {"speed_factor": 1.0}

    def set_signal_states(self, aspects: Array) -> None:
        self._set_signal_states(self.network_model, self.state, aspects)

    def count_backlogs(self, edges: Array, counts: Array) -> None:
        detection.count_backlogs(self.state, edges, counts)

    def set_speed_limits(self, lanes: Array, speeds_m_s: Array) -> None:
        step.set_speed_limits(self.network_model, self.state, lanes, speeds_m_s)

    def step(self, step_count: int = 1) -> None:
        self._advance_simulation(self.network_model, self.state, step_count)


_OVERLOADS: list[Any] = []


def _get_overloads(model: NetworkModel, state: SimulationState) -> list[Any]:
    """Return unchecked overloads: types never vary, and dispatch costs more than a step."""
    if not _OVERLOADS:
        _OVERLOADS[:] = [
            get_unchecked_overload(
                detection.write_detections, model, state, np.zeros(0, DETECTION)
            ),
            get_unchecked_overload(
                detection.write_priority_requests, model, state, np.zeros(0, PRIORITY_REQUEST)
            ),
            get_unchecked_overload(step.set_signal_states, model, state, state.aspects),
            get_unchecked_overload(step.advance_simulation, model, state, 0),
        ]
    return _OVERLOADS
