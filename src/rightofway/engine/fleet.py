"""The `FleetEngine` protocol: sensor readings of controlled vehicles, and commands to them."""

from typing import NamedTuple, Protocol

import numpy as np

from rightofway.jit.records import NONE, Array, Table, define_record

SENSOR_RANGE_M = 100.0  # of the on-board sensors
NO_SPEED_COMMAND = -1.0  # sentinel `command_m_s`: the simulator's driver model sets the speed
RIGHT_AHEAD, RIGHT_BEHIND, AHEAD, BEHIND, LEFT_AHEAD, LEFT_BEHIND = range(6)

# One controlled vehicle. `agent_id` numbers the vehicles in departure order, and is NONE while the
# slot is vacant.
AGENT_SLOT = define_record(
    speed_m_s="f8",
    desired_speed_m_s="f8",  # the driver model's free-flow speed on the current lane
    accel_m_s2="f8",
    decel_m_s2="f8",
    headway_s="f8",
    min_gap_m="f8",
    command_m_s="f8",
    vacated_s="f8",
    agent_id="i4",
    vehicle="i4",  # the engine's vehicle index
    lane_change_request="i1",  # positive to the left, negative to the right
    turn_signal="i1",  # side of a pending lane change, with the same sign
    can_change_right="?",
    can_change_left="?",
    is_new="?",
)
# `gap_m` excludes the follower's minimum gap. Without a neighbour it is `SENSOR_RANGE_M`.
NEIGHBOUR = define_record(
    gap_m="f8", speed_m_s="f8", decel_m_s2="f8", headway_s="f8", turn_signal="i1"
)


class AgentSlots(NamedTuple):
    vehicles: Table
    neighbours: Table  # [slot, RIGHT_AHEAD to LEFT_BEHIND]
    counters: Array  # the number of slots ever used, and the next `agent_id`


def create_agent_slots(count: int) -> AgentSlots:
    slots = np.zeros(count, AGENT_SLOT)
    slots["agent_id"], slots["vacated_s"] = NONE, -np.inf
    return AgentSlots(slots, np.zeros((count, 6), NEIGHBOUR), np.zeros(2, np.int64))


def is_selected(departure_index: Array | int, share: float) -> Array:
    """Whether each `departure_index` is in an evenly spaced `share` of all departures."""
    return np.floor((departure_index + 1) * share + 0.5) > np.floor(departure_index * share + 0.5)


class FleetEngine(Protocol):
    """Sensing and actuation for the controlled vehicles of one simulation."""

    def update_sensors(self, slots: AgentSlots, cooldown_s: float) -> None:
        """Assign slots to new fleet members, free those of arrived ones, and read the sensors.

        Args:
            slots: The slots to update in place.
            cooldown_s: The time for which a vacated slot is not reassigned.
        """

    def apply_commands(self, slots: AgentSlots) -> None:
        """Send the speed and lane-change commands to the vehicles.

        The simulator's safety checks and route-required lane changes still apply.

        Args:
            slots: The source of `command_m_s`, `lane_change_request` and `turn_signal`.
        """
