"""Updates the detectors of a program from the vehicles' positions."""

from rightofway.engine.twin.lane_lists import get_rear_position
from rightofway.engine.twin.network_model import NetworkModel
from rightofway.engine.twin.state import DRIVING, SimulationState
from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import NONE, Row
from rightofway.scenario.signal_programs.program import DELAY_BASED


@jit_kernel
def update_detectors(model: NetworkModel, state: SimulationState, program: Row) -> None:
    now_s = state.counters[0].time_s
    for index in range(program.first_detector, program.end_detector):
        detector, detector_state = model.detectors[index], state.detectors[index]
        lane, previous = state.lanes[detector.lane], detector_state.occupant
        detector_state.occupant = NONE
        if (
            lane.last_exited_vehicle != NONE
            and state.vehicles[lane.last_exited_vehicle].status == DRIVING
        ):
            vehicle = state.vehicles[lane.last_exited_vehicle]
            front_m = (
                model.lanes[detector.lane].length_m
                + vehicle.odometer_m
                - lane.last_exited_odometer_m
            )
            _detect_vehicle(
                model, state, index, lane.last_exited_vehicle, front_m - vehicle.length_m
            )
        follower = lane.first_vehicle
        while follower != NONE and state.vehicles[follower].position_m >= detector.start_m:
            vehicle = state.vehicles[follower]
            _detect_vehicle(model, state, index, follower, get_rear_position(vehicle))
            if program.kind == DELAY_BASED and vehicle.detected_lane != detector.approach_lane:
                vehicle.detected_lane = detector.approach_lane
                vehicle.undetected_loss_s = vehicle.time_loss_s
            follower = vehicle.follower
        if detector_state.occupant != previous:
            detector_state.entered_s = now_s


@jit_kernel
def _detect_vehicle(
    model: NetworkModel, state: SimulationState, index: int, vehicle: int, rear_m: float
) -> None:
    """Record a vehicle whose front has reached the zone. Its exit time is interpolated."""
    detector_state, now_s = state.detectors[index], state.counters[0].time_s
    beyond_m, speed_m_s = rear_m - model.detectors[index].end_m, state.vehicles[vehicle].speed_m_s
    if beyond_m <= 0:
        detector_state.occupant, detector_state.detected_s = vehicle, now_s
    elif beyond_m < speed_m_s * model.step_s:
        detector_state.detected_s = max(detector_state.detected_s, now_s - beyond_m / speed_m_s)


@jit_kernel
def is_any_occupied(
    model: NetworkModel, state: SimulationState, first_reference: int, end_reference: int
) -> bool:
    is_occupied = False
    for reference in range(first_reference, end_reference):
        is_occupied |= state.detectors[model.detector_references[reference]].occupant != NONE
    return is_occupied
