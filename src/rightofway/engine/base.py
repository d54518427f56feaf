"""The `Engine` protocol: what a controller can read from a simulation and set in it."""

from typing import Protocol

from rightofway.jit.records import Array, Table, compute_offsets, define_record
from rightofway.scenario.modes import PRIORITY_CLASSES
from rightofway.scenario.network import CLASS_INDEX
from rightofway.scenario.signal_programs.program import Program

HALTING_SPEED_M_S = 0.1  # SUMO's threshold for a vehicle that is waiting
HARD_BRAKING_M_S2 = 4.5

# One road user as a detector reports it, without its route. `track` is an identifier that is stable
# between steps, as from a camera or radar. Only rewards and metrics may read `waiting_s` and
# `accel_m_s2`.
DETECTION = define_record(
    position_m="f8",
    speed_m_s="f8",
    waiting_s="f8",
    track="i8",
    lane="i4",
    vehicle_class="i4",
    accel_m_s2="f8",
)

PEDESTRIAN_CLASS, EMERGENCY_CLASS = CLASS_INDEX["pedestrian"], CLASS_INDEX["emergency"]

# A request from a bus, tram or emergency vehicle to a signal head on its route. `dwell_s` is its
# expected time at stops before that head, and `person_count` its occupancy.
PRIORITY_REQUEST = define_record(
    distance_m="f8",
    speed_m_s="f8",
    desired_speed_m_s="f8",
    dwell_s="f8",
    person_count="f8",
    head="i4",
    is_urgent="?",
)
PRIORITY_CLASS_MASK = sum(1 << CLASS_INDEX[name] for name in PRIORITY_CLASSES)
PRIORITY_REQUEST_RANGE_M, MAX_PRIORITY_REQUESTS = 800.0, 3  # per vehicle

# An aspect is one character of a SUMO state string. An aspect array concatenates the states of all
# signals, in program order, and a head is an index into it.
NO_OVERRIDE = 0  # sentinel aspect: the signal keeps running its program
PROTECTED, PERMITTED, YELLOW, MAJOR_YELLOW, RED, RED_AMBER, STOP_THEN_GO = b"GgyYrus"


def compute_head_offsets(programs: list[Program]) -> Array:
    """Return each signal's first index in the aspect array, followed by the total head count."""
    return compute_offsets([program.phases[0].state for program in programs])


class Engine(Protocol):
    """One running simulation, in the twin or in SUMO.

    Attributes:
        step_s: The duration of one simulation step.
    """

    step_s: float

    @property
    def time_s(self) -> float:
        """The current simulation time."""

    def observe(self) -> Table:
        """Detect the road users.

        Returns:
            A `DETECTION` row for each running vehicle and each pedestrian waiting at a crossing.
        """

    def get_priority_requests(self, requests: Table) -> None:
        """Write the priority requests of the vehicles in the last `observe` result.

        Args:
            requests: Output table of `PRIORITY_REQUEST`. The row after the last request gets `head`
                set to `NONE`.
        """

    def get_vehicle_type(self, track: int) -> dict[str, float]:
        """Look up the type of a vehicle.

        Args:
            track: The `track` of a vehicle in the last `observe` result.

        Returns:
            The values of the `VEHICLE_TYPE` fields, by name.
        """

    def set_signal_states(self, aspects: Array) -> None:
        """Set the aspects, which stay in effect until the next call.

        Args:
            aspects: One aspect per head. A signal whose first head is `NO_OVERRIDE` is skipped.
        """

    def count_backlogs(self, edges: Array, counts: Array) -> None:
        """Count the vehicles that are waiting for insertion.

        Args:
            edges: Edge indices.
            counts: Output array, with one count per element of `edges`.
        """

    def set_speed_limits(self, lanes: Array, speeds_m_s: Array) -> None:
        """Set variable speed limits.

        Args:
            lanes: Lane indices.
            speeds_m_s: One limit per element of `lanes`. The lane's static limit applies if it is
                lower.
        """

    def step(self) -> None:
        """Advance the simulation by `step_s`."""
