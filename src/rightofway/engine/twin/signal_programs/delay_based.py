"""SUMO's `delay_based` logic: a green lasts until its delayed vehicles have passed."""

from rightofway.engine.twin.network_model import NetworkModel
from rightofway.engine.twin.signal_programs.detectors import is_any_occupied
from rightofway.engine.twin.signal_programs.records import MS_PER_SECOND
from rightofway.engine.twin.state import SimulationState
from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import NONE, Row


@jit_kernel
def compute_delay_extension_ms(
    model: NetworkModel, state: SimulationState, program: Row, phase: Row, elapsed_ms: int
) -> int:
    """Return the time until the next decision, or 0 if the green ends."""
    available_ms = max(phase.max_ms - elapsed_ms, 0)
    extension_ms = max(phase.min_ms - elapsed_ms, 0)
    for reference in range(phase.first_reference, phase.end_reference):
        detector = model.detectors[model.detector_references[reference]]
        speed_m_s = model.lanes[detector.approach_lane].speed_m_s
        index = state.lanes[detector.lane].first_vehicle
        while index != NONE and state.vehicles[index].position_m >= detector.start_m:
            vehicle = state.vehicles[index]
            travel_ms = round(
                (detector.stop_line_m - vehicle.position_m) / speed_m_s * MS_PER_SECOND
            )
            is_delayed = vehicle.time_loss_s - vehicle.undetected_loss_s > program.min_time_loss_s
            if is_delayed and travel_ms <= available_ms:
                extension_ms = max(extension_ms, travel_ms)
            index = vehicle.follower
    if not is_any_occupied(model, state, phase.first_unserved, phase.end_unserved):
        extension_ms = max(extension_ms, MS_PER_SECOND)
        if program.extends_max:
            return extension_ms
    return min(extension_ms, available_ms)
