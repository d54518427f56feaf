"""The tables of the vehicles and pedestrians that are due to depart."""

from dataclasses import dataclass
from typing import Any

from rightofway.jit.records import (
    Array,
    Row,
    Table,
    define_record,
)

# Negative codes for a depart lane, position or speed that is a rule instead of a number.
(
    DEPART_BEST,
    DEPART_FREE,
    DEPART_RANDOM,
    DEPART_FIRST,
    DEPART_BASE,
    DEPART_AVERAGE,
    DEPART_MAX,
    DEPART_DESIRED,
) = range(-1, -9, -1)
LANE_RULES = {
    "free": DEPART_FREE,
    "allowed": DEPART_FREE,
    "random": DEPART_RANDOM,
    "first": DEPART_FIRST,
}
POSITION_RULES = {"random": DEPART_RANDOM, "random_free": DEPART_RANDOM, "free": DEPART_RANDOM}
SPEED_RULES = {
    "max": DEPART_MAX,
    "random": DEPART_RANDOM,
    "desired": DEPART_DESIRED,
    "speedLimit": DEPART_DESIRED,
}
VEHICLE_TYPE = define_record(
    length_m="f8",
    min_gap_m="f8",
    accel_m_s2="f8",
    decel_m_s2="f8",
    emergency_decel_m_s2="f4",
    imperfection="f4",
    headway_s="f8",
    max_speed_m_s="f4",
    cruise_m_s="f4",  # desiredMaxSpeed, independent of the speed limit
    speed_factor="f4",
    speed_deviation="f4",
    startup_s="f4",  # delay before moving off from a stop
    assertiveness="f4",  # lcAssertive: divides the gap required for a lane change
    speed_gain_eagerness="f4",  # lcSpeedGain
    keep_right_eagerness="f4",
    vehicle_class="i4",
    follows_idm="?",
)
UNCHECKED, EXTRAPOLATED = 1, 2  # bits of a trip's `entry_rules`
TRIP = define_record(
    depart_s="f8",
    depart_position_m="f8",
    depart_speed_m_s="f8",
    arrival_position_m="f8",
    person_count="f8",  # persons that the vehicle represents
    depart_lane="i4",
    type="i4",
    route="i4",
    entry_rules="i4",
    flow="i4",  # index of its random flow, or NONE
    first_stop="i4",
    end_stop="i4",
    has_dynamic_route="?",  # SUMO routes it at departure, from the current travel times
)
STOP = define_record(lane="i4", edge="i4", position_m="f8", duration_s="f8", until_s="f8")
# A pedestrian's arrival at a signalled crossing. `time_offset_s` is absolute if `is_first`,
# and otherwise relative to the start of the previous crossing.
WALK = define_record(time_offset_s="f8", link="i4", is_first="?")


@dataclass(frozen=True)
class Demand:
    type_ids: list[str]
    types: Table
    trips: Table  # in order of departure
    flows: Table
    stops: Table
    walks: Table  # grouped by person
    route_edges: Array
    route_starts: Array
    approximations: list[str]  # features of the scenario that these tables do not model

    def get_route(self, index: int) -> tuple[int, ...]:
        return tuple(
            self.route_edges[self.route_starts[index] : self.route_starts[index + 1]].tolist()
        )


def get_departure_attributes(trip: Row) -> dict[str, Any]:
    """Return the departure and arrival attributes of `trip`, in route file syntax."""

    def get_rule_name(value: float, rules: dict[str, int], default: str) -> Any:
        return next((name for name, rule in rules.items() if rule == value), default)

    attributes = {
        "departLane": (int(trip["depart_lane"]), LANE_RULES, "best"),
        "departPos": (trip["depart_position_m"], POSITION_RULES, "base"),
        "departSpeed": (trip["depart_speed_m_s"], SPEED_RULES, "avg"),
        "arrivalPos": (trip["arrival_position_m"], {}, "max"),
    }
    return {
        name: spec[0] if spec[0] >= 0 else get_rule_name(*spec) for name, spec in attributes.items()
    }
