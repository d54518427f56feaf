"""The mutable state of one simulation. It holds only arrays, so copying them clones it."""

from typing import NamedTuple

import numpy as np

from rightofway.engine.twin.network_model import NetworkModel
from rightofway.engine.twin.signal_programs.program_set import ProgramSet
from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import NONE, Array, Row, Table, copy_arrays, define_record
from rightofway.scenario.demand import VEHICLE_TYPE

PENDING, DRIVING, ARRIVED = range(3)
INFINITY = 1e18
_REQUESTS_PER_VEHICLE = 4

_TYPE = {name: field[0] for name, field in (VEHICLE_TYPE.fields or {}).items()}

# Fields that every step reads come first, to minimize the number of cache lines loaded.
VEHICLE = define_record(
    position_m="f8",  # of the front bumper, from the lane start
    speed_m_s="f8",
    lane_route="i4",
    lane="i4",
    leader="i4",  # vehicle indices on the same lane, or NONE
    follower="i4",
    desired_m_s="f8",  # on the current lane
    **_TYPE,
    # Speed planning for the current step.
    is_blocked="?",  # could not cross a link within its lookahead in the last step
    will_be_blocked="?",
    is_dawdle_reduced="?",  # to support its own lane change or a neighbour's
    advised_m_s="f8",  # speed limit set by the lane-change model for the next step
    planned_m_s="f8",
    lookahead_m="f8",  # maximum distance at which an obstacle affects its speed
    lane_end_m="f8",
    exit_position_m="f8",  # the lane end, or the arrival position on its last lane
    rng_state="u8",  # per vehicle, so that drivers are identical under different controllers
    yield_link="i4",  # the minor link that it crosses if the gap is acceptable, or NONE
    stop="i4",
    end_stop="i4",
    speed_change_m_s="f4",  # in the last step
    startup_elapsed_s="f4",  # since it became able to start from standstill
    is_controlled="?",  # a controller sets `commanded_m_s` and `lane_change_request`
    lane_change_request="i1",
    # Lane changing.
    is_change_pending="?",
    lane_change_check_count="u1",
    next_lane_change_check_s="f8",
    left_neighbour_hint="i4",  # start of the neighbour search on the adjacent lane
    right_neighbour_hint="i4",
    lookahead_speed_m_s="f4",
    speed_gain_probability="f4",
    keep_right_probability="f4",
    previous_lane="i4",
    # Totals.
    odometer_m="f8",
    type="i4",
    turn_signal="i1",
    is_fleet_member="?",  # eligible for an agent slot
    is_registered="?",  # already considered for an agent slot
    track="i8",
    person_count="f8",
    halted_s="f8",  # since it last moved
    waiting_s="f8",
    time_loss_s="f8",
    stops="i4",
    status="i4",
    dwell_until_s="f8",
    commanded_m_s="f8",
    # At junctions.
    yield_m_s="f8",  # planned speed if the gap is rejected
    entered_s="f8",  # when it entered the conflict area of its junction
    last_blocked_s="f8",  # when a foe inside the junction last forced it to halt
    yield_request="i4",
    detected_lane="i4",  # the approach on which a delay-based program last detected it
    undetected_loss_s="f4",  # its `time_loss_s` before that detection
    # Trip definition.
    depart_lane="i4",
    depart_s="f8",
    departed_s="f8",
    arrived_s="f8",
    depart_position_m="f8",
    depart_speed_m_s="f8",
    arrival_position_m="f8",
    entry_rules="i4",
    first_route="i4",
    end_route="i4",
    next_pending="i4",  # next vehicle in the insertion backlog of its edge
)
LANE_STATE = define_record(
    first_vehicle="i4",  # the vehicle nearest the lane end
    last_vehicle="i4",
    last_exited_vehicle="i4",  # its rear may still overhang this lane
    approaching_vehicle="i4",  # the nearest upstream vehicle routed onto this lane
    last_exited_odometer_m="f8",  # odometer of `last_exited_vehicle` at the lane end
    approaching_odometer_m="f8",  # odometer of `approaching_vehicle` at the lane start
    approaching_gap_m="f8",
    approaching_step="i4",
    insertion_failed_step="i4",
    occupied_m="f8",
    limit_m_s="f8",  # variable speed limit, or INFINITY
    called_until_s="f8",  # crossings only: expiry time of the pedestrian call
    pedestrian_until_s="f8",  # crossings only: until when a pedestrian blocks vehicles
    time_loss_s="f8",  # weighted by person count
    depart_delay_s="f8",
    entry_count="i8",
)
# `due_s` is the arrival time at the kerb of the crossing of row `walk` in `NetworkModel.walks`.
PEDESTRIAN_STATE = define_record(due_s="f8", waiting_s="f8", walk="i4")
EDGE_STATE = define_record(mean_speed_m_s="f8", first_pending="i4", last_pending="i4")
# A vehicle's announcement that it will cross a link, for gap acceptance by its foes.
LINK_REQUEST = define_record(
    arrival_s="f8",  # relative to the current time
    clearing_m="f8",  # distance from the link until its rear has crossed
    arrival_m_s="f8",
    leaving_m_s="f8",
    distance_m="f8",
    vehicle="i4",
    next="i4",
)
COUNTERS = define_record(
    time_s="f8",
    step="i4",
    released_count="i4",
    running_count="i4",
    backlog_edge_count="i4",
    request_count="i4",
    update_count="i8",
    released_pedestrian_count="i4",
    active_pedestrian_count="i4",
)


class SimulationState(NamedTuple):
    counters: Table  # one row
    vehicles: Table  # in order of departure
    running_vehicles: Array  # indices of the vehicles in the network
    worklist: Array  # scratch buffer: running vehicles that need a second pass
    lanes: Table
    edges: Table
    backlog_edges: Array  # edges with a backlog
    junctions: Array  # by junction: bit mask of the occupied internal lanes
    gap_search_until_s: Array  # by junction: until when a minor vehicle is waiting for a gap
    requests: Table
    first_request: Array  # by link
    signals: Table
    programs: Table
    ring_phases: Table
    detectors: Table
    aspects: Array
    pedestrians: Table
    active_pedestrians: Array  # indices of pedestrians between their first and last crossing

    @property
    def time_s(self) -> float:
        return float(self.counters["time_s"][0])

    @property
    def max_detections(self) -> int:
        return len(self.vehicles) + len(self.pedestrians)

    def copy(self) -> "SimulationState":
        return copy_arrays(self)


def create_simulation_state(
    model: NetworkModel, programs: ProgramSet, vehicles: Table, pedestrians: Table, begin_s: float
) -> SimulationState:
    lanes = np.zeros(len(model.lanes), LANE_STATE)
    for name in (
        "first_vehicle",
        "last_vehicle",
        "last_exited_vehicle",
        "approaching_vehicle",
        "approaching_step",
        "insertion_failed_step",
    ):
        lanes[name] = NONE
    lanes["limit_m_s"] = INFINITY
    edges = np.zeros(len(model.edges), EDGE_STATE)
    edges["mean_speed_m_s"] = model.lanes["speed_m_s"][model.edges["first_lane"]]
    edges["first_pending"] = NONE
    counters = np.zeros(1, COUNTERS)
    counters["time_s"] = begin_s
    vehicle_capacity = min(len(vehicles), int(model.lanes["length_m"].sum() / 5)) + 1
    return SimulationState(
        counters=counters,
        vehicles=vehicles,
        running_vehicles=np.zeros(len(vehicles), np.int32),
        worklist=np.zeros(len(vehicles), np.int32),
        lanes=lanes,
        edges=edges,
        backlog_edges=np.zeros(len(edges), np.int32),
        junctions=np.zeros(model.lanes["junction"].max() + 1, np.uint64),
        gap_search_until_s=np.full(model.lanes["junction"].max() + 1, -INFINITY),
        requests=np.empty(_REQUESTS_PER_VEHICLE * vehicle_capacity, LINK_REQUEST),
        first_request=np.full(len(model.links), NONE, np.int32),
        pedestrians=pedestrians,
        active_pedestrians=np.zeros(len(pedestrians), np.int32),
        **programs.create_state(begin_s),
    )


@jit_kernel
def get_state_at(states: SimulationState, index: int) -> SimulationState:
    """Return a view of simulation `index` in the stacked `states`."""
    return SimulationState(
        states.counters[index],
        states.vehicles[index],
        states.running_vehicles[index],
        states.worklist[index],
        states.lanes[index],
        states.edges[index],
        states.backlog_edges[index],
        states.junctions[index],
        states.gap_search_until_s[index],
        states.requests[index],
        states.first_request[index],
        states.signals[index],
        states.programs[index],
        states.ring_phases[index],
        states.detectors[index],
        states.aspects[index],
        states.pedestrians[index],
        states.active_pedestrians[index],
    )


@jit_kernel
def sample_uniform(vehicle: Row) -> float:
    """Return the next number in [0, 1) from the vehicle's linear congruential generator."""
    vehicle.rng_state = vehicle.rng_state * np.uint64(6364136223846793005) + np.uint64(
        1442695040888963407
    )
    return np.int64(vehicle.rng_state >> np.uint64(11)) / 2.0**53
