"""The METANET model (Messmer and Papageorgiou, 1990), and the optimisation of its ramp rates.

Units are kilometres and hours, as in the literature. A stretch is a range of segments that are
planned together.
"""

import math

from rightofway.jit.decorators import jit_entry, jit_kernel
from rightofway.jit.records import NONE, Array, Row, Table, define_record

STEP_S = 10.0
PLAN_INTERVAL_COUNT = 3  # in a plan; the last extends to the horizon
_INTERVAL_STEPS, _HORIZON_STEPS = 12, 72
_STEP_H = STEP_S / 3600
_OVERFLOW_COST = 0.5  # per step, times the square of the queue's excess
_SEARCH_STEP_FRACTIONS = 0.5, 0.25, 0.1, 0.04  # of the ramp's capacity

METANET_PARAMS = define_record(
    free_km_h="f8",
    critical="f8",  # density, in veh/lane-km
    jam="f8",
    exponent="f8",
    relaxation_s="f8",
    anticipation="f8",
    softening="f8",
    merging="f8",
)
SEGMENT = define_record(
    length_km="f8",
    lanes="f8",
    keeps="f8",  # the fraction of the upstream flow that does not exit
    ramp_veh_h="f8",  # its ramp's capacity
    meter="i4",
    first_cell="i4",
    end_cell="i4",
    end_stretch="i4",  # the exclusive end of its stretch
)
SEGMENT_STATE = define_record(
    density="f8",
    speed_km_h="f8",
    queue_veh="f8",  # on its ramp
    demand_veh_h="f8",
    rate_veh_h="f8",
    limit_veh="f8",
    origin_veh="f8",  # in a stretch's first segment: the queue waiting to enter
    origin_veh_h="f8",
)


@jit_kernel
def compute_equilibrium_speed_km_h(physics: Row, density: float) -> float:
    density_term = (density / physics.critical) ** physics.exponent
    return physics.free_km_h * math.exp(-density_term / physics.exponent)


@jit_entry
def step_metanet(model: Table, segments: Table, traffic: Table, first: int, end: int) -> float:
    """Step segments `first` to `end`. Return the vehicles on them or queued for them."""
    physics, origin = model[0], traffic[first]
    inflow = min(
        origin.origin_veh_h + origin.origin_veh / _STEP_H,
        segments[first].lanes * _compute_max_inflow(physics, origin),
    )
    origin.origin_veh += _STEP_H * (origin.origin_veh_h - inflow)
    vehicles, upstream_speed = origin.origin_veh, origin.speed_km_h
    for index in range(first, end):
        segment, segment_state = segments[index], traffic[index]
        density, speed, lane_km = (
            segment_state.density,
            segment_state.speed_km_h,
            segment.length_km * segment.lanes,
        )
        supply_fraction = min((physics.jam - density) / (physics.jam - physics.critical), 1.0)
        ramp_flow = min(
            segment_state.demand_veh_h + segment_state.queue_veh / _STEP_H,
            segment.ramp_veh_h * supply_fraction,
        )
        ramp_flow = max(min(ramp_flow, segment_state.rate_veh_h), 0.0)
        segment_state.queue_veh += _STEP_H * (segment_state.demand_veh_h - ramp_flow)
        downstream_density = (
            traffic[index + 1].density if index + 1 < end else min(density, physics.critical)
        )
        relaxation_factor, softened_density = (
            STEP_S / physics.relaxation_s,
            density + physics.softening,
        )
        speed_change = relaxation_factor * (
            compute_equilibrium_speed_km_h(physics, density) - speed
        )
        speed_change += _STEP_H / segment.length_km * speed * (upstream_speed - speed)
        speed_change -= (
            physics.anticipation
            * relaxation_factor
            / segment.length_km
            * (downstream_density - density)
            / softened_density
        )
        speed_change -= physics.merging * _STEP_H * ramp_flow * speed / (lane_km * softened_density)
        outflow = density * speed * segment.lanes
        net_flow = inflow * (segment.keeps if index > first else 1.0) + ramp_flow - outflow
        segment_state.density = max(density + _STEP_H / lane_km * net_flow, 0.0)
        segment_state.speed_km_h = min(max(speed + speed_change, 1.0), 1.2 * physics.free_km_h)
        vehicles += segment_state.density * lane_km + segment_state.queue_veh
        inflow, upstream_speed = outflow, speed
    return vehicles


@jit_kernel
def _compute_max_inflow(physics: Row, origin: Row) -> float:
    """Return a lane's capacity or, in congestion, the equilibrium flow at the origin's speed."""
    speed = min(origin.speed_km_h, physics.free_km_h * math.exp(-1 / physics.exponent))
    density_term = -physics.exponent * math.log(max(speed, 1.0) / physics.free_km_h)
    return speed * physics.critical * density_term ** (1 / physics.exponent)


@jit_entry
def optimize_plans(
    model: Table,
    segments: Table,
    traffic: Table,
    plans: Array,
    first: int,
    min_rate_fraction: float,
) -> None:
    """Improve a stretch's `plans` by pattern search, above `min_rate_fraction` of capacity."""
    best_cost = predict_cost(model, segments, traffic, plans, first, _HORIZON_STEPS)
    for fraction in _SEARCH_STEP_FRACTIONS:
        for index in range(first, segments[first].end_stretch):
            capacity = segments[index].ramp_veh_h
            for interval in range(PLAN_INTERVAL_COUNT if segments[index].meter != NONE else 0):
                for sign in (-1, 1):
                    old_rate = plans[index, interval]
                    new_rate = min(
                        max(old_rate + sign * fraction * capacity, min_rate_fraction * capacity),
                        capacity,
                    )
                    if new_rate != old_rate:
                        plans[index, interval] = new_rate
                        cost = predict_cost(model, segments, traffic, plans, first, _HORIZON_STEPS)
                        # In a tie, prefer the higher rate.
                        if cost < best_cost + sign * 1e-6:
                            best_cost = cost
                            break
                        plans[index, interval] = old_rate


@jit_entry
def predict_cost(
    model: Table, segments: Table, traffic: Table, plans: Array, first: int, step_count: int
) -> float:
    """Simulate from `traffic[0]` into `traffic[1]` with constant demand, and return the cost."""
    end, predicted, cost = segments[first].end_stretch, traffic[1], 0.0
    for index in range(first, end):
        predicted[index] = traffic[0, index]
    for step in range(step_count):
        for index in range(first, end):
            segment_state = predicted[index]
            segment_state.rate_veh_h = plans[
                index, min(step // _INTERVAL_STEPS, PLAN_INTERVAL_COUNT - 1)
            ]
            cost += (
                _OVERFLOW_COST * max(segment_state.queue_veh - segment_state.limit_veh, 0.0) ** 2
            )
        cost += step_metanet(model, segments, predicted, first, end)
    return cost
