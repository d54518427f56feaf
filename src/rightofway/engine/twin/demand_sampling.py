"""Samples the vehicles of one episode from the scenario's demand, optionally randomized."""

import numpy as np

from rightofway.engine.twin.state import INFINITY, VEHICLE
from rightofway.jit.records import NONE, Array, Table
from rightofway.scenario.demand import VEHICLE_TYPE, Demand
from rightofway.scenario.perturbations import get_entry_edges, resample_departures

_DEMAND_SCALE_RANGE = 0.92, 1.12  # uniform factor on the total demand
_ENTRY_SCALE_SIGMA = 0.1  # log-normal factor on each entry edge's demand
_MAX_JITTER_S = 40.0
_COPIED_FIELDS = (
    "person_count",
    "depart_position_m",
    "depart_speed_m_s",
    "arrival_position_m",
    "depart_lane",
    "entry_rules",
    "end_stop",
)


def sample_vehicles(
    demand: Demand,
    route_ranges: Array,
    departures: tuple[Array, Array],
    rng: np.random.Generator,
    window_s: tuple[float, float],
    capacity: int | None = None,
) -> Table:
    """Return `VEHICLE` rows for the `departures` in `window_s`, padded or cut to `capacity`."""
    trips, depart_s = departures
    selected = np.flatnonzero((depart_s >= window_s[0] - 1e-6) & (depart_s < window_s[1]))
    selected = selected[np.argsort(depart_s[selected], kind="stable")][:capacity]
    rows = demand.trips[trips[selected]]
    table = np.zeros(capacity or len(rows), VEHICLE)
    table["depart_s"] = INFINITY
    vehicles = table[: len(rows)]
    sample_drivers(vehicles, demand.types, rows["type"], rng)
    for name in _COPIED_FIELDS:
        vehicles[name] = rows[name]
    vehicles["depart_s"], vehicles["stop"] = depart_s[selected], rows["first_stop"]
    vehicles["first_route"], vehicles["end_route"] = route_ranges[trips[selected]].T
    return table


def sample_drivers(
    vehicles: Table, types: Table, type_indices: Array, rng: np.random.Generator
) -> None:
    """Initialize zeroed `vehicles` rows from `types[type_indices]`, without trip fields."""
    for name in VEHICLE_TYPE.names or ():
        vehicles[name] = types[name][type_indices]
    for name in (
        "leader",
        "follower",
        "left_neighbour_hint",
        "right_neighbour_hint",
        "previous_lane",
        "next_pending",
        "yield_link",
    ):
        vehicles[name] = NONE
    vehicles["type"] = type_indices
    factors = rng.normal(vehicles["speed_factor"], vehicles["speed_deviation"])
    vehicles["speed_factor"] = factors.clip(0.2, 2.0)
    vehicles["rng_state"] = rng.integers(1 << 63, size=len(vehicles))
    vehicles["track"] = vehicles["rng_state"] >> 32
    vehicles["advised_m_s"] = INFINITY


def randomize_departures(demand: Demand, rng: np.random.Generator) -> tuple[Array, Array]:
    """Drop, duplicate and shift trips at random, so that a policy cannot overfit one demand."""
    entry_edges = get_entry_edges(demand)
    scales = (
        rng.uniform(*_DEMAND_SCALE_RANGE)
        * rng.lognormal(0, _ENTRY_SCALE_SIGMA, entry_edges.max() + 1)[entry_edges]
    )
    return resample_departures(demand, scales, _MAX_JITTER_S * rng.random() ** 2, rng)
