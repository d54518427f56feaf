"""Record types of the program tables in `NetworkModel` and of their state in `SimulationState`.

Times are integer milliseconds, as in SUMO, so that comparisons and cycle arithmetic are exact.
A `first_reference` to `end_reference` range indexes `NetworkModel.detector_references`.
"""

from rightofway.jit.records import define_record

MAX_TIME_MS = 1 << 60
MS_PER_SECOND = 1000

# The intervals of a ring phase. `GREEN` and above show green; an inactive phase is `RED`.
RED, BARRIER_WAIT, YELLOW, GREEN, GREEN_TRANSFER, GREEN_REST = range(6)

SIGNAL = define_record(
    first_head="i4",
    end_head="i4",
    first_program="i4",
    end_program="i4",
    first_switch="i4",
    end_switch="i4",
)
SWITCH = define_record(time_ms="i8", program="i4")
PROGRAM = define_record(
    cycle_ms="i8",  # NEMA; 0 in free operation
    offset_ms="i8",
    detector_gap_s="f8",  # actuated
    inactive_threshold_s="f8",
    min_time_loss_s="f8",  # delay-based
    kind="i4",
    first_phase="i4",
    end_phase="i4",
    first_ring_phase="i4",
    end_ring_phase="i4",
    first_detector="i4",
    end_detector="i4",
    extends_max="?",  # delay-based: green may exceed `max_ms` while no other lane has demand
    has_fixed_force_off="?",
    is_type_170="?",
)
PHASE = define_record(
    min_ms="i8",
    max_ms="i8",
    successor="i4",  # the default one
    first_aspect="i4",
    first_reference="i4",  # the detectors that extend it
    end_reference="i4",
    first_unserved="i4",  # delay-based: references to detectors on lanes with a non-green link
    end_unserved="i4",
    first_branch="i4",  # empty unless it has several successors
    end_branch="i4",
    is_green="?",
)
# One of several successors, with the detectors of the green phases that it reaches soonest.
BRANCH = define_record(successor="i4", first_reference="i4", end_reference="i4")
# A NEMA phase in one ring. A phase that both rings list has a row for each.
RING_PHASE = define_record(
    min_ms="i8",
    max_ms="i8",
    extension_ms="i8",
    yellow_ms="i8",
    red_ms="i8",
    force_off_ms="i8",  # in the cycle
    number="i4",
    successor="i4",  # in ring order
    predecessor="i4",
    side="i4",  # of the barrier
    near_dual_entry="i4",  # the phase that the ring serves without a call, on this side
    far_dual_entry="i4",  # and on the other side
    extended_phase="i4",  # of its `crossPhaseSwitching` pair, or NONE
    extending_phase="i4",
    first_aspect="i4",
    first_reference="i4",
    end_reference="i4",
    recall="i4",
    is_at_barrier="?",
    is_coordinated="?",
    rests_in_green="?",
    latches_calls="?",
)
# A detection zone on one lane. A detector that spans several lanes has a row for each.
DETECTOR = define_record(
    start_m="f8",
    end_m="f8",
    stop_line_m="f8",  # from the start of `lane`
    max_gap_s="f8",
    jam_threshold_s="f8",  # disabled if not positive
    lane="i4",
    approach_lane="i4",  # the lane that ends at the stop line
    is_push_button="?",  # `lane` is a crossing
)

SIGNAL_STATE = define_record(due_ms="i8", program="i4", next_switch="i4")
PROGRAM_STATE = define_record(
    due_ms="i8",  # of the next decision
    started_ms="i8",
    phase="i4",  # for NEMA, the active phase of ring 1
    second_phase="i4",  # and of ring 2
)
RING_PHASE_STATE = define_record(
    started_ms="i8",
    green_ms="i8",  # the planned duration, from `started_ms`
    max_ms="i8",
    rest_timer_ms="i8",
    yellow_started_ms="i8",
    interval="i4",
    target="i4",  # the successor that it is clearing for, or NONE
    is_ready="?",  # to terminate
    is_detected="?",
)
DETECTOR_STATE = define_record(detected_s="f8", entered_s="f8", served_s="f8", occupant="i4")


def to_ms(seconds: float) -> int:
    """Convert `seconds` to milliseconds, capped at `MAX_TIME_MS`."""
    return round(min(seconds * MS_PER_SECOND, MAX_TIME_MS))
