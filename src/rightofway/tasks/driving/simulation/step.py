"""One step of each ego. A backend moves its traffic between `apply_actions` and `finalize_step`."""

import math
from typing import NamedTuple

from rightofway.engine.twin.junctions import is_red
from rightofway.jit.decorators import jit_entry, jit_kernel
from rightofway.jit.records import NONE, Array, Row, Table
from rightofway.tasks.driving.geometry.lane_geometry import LaneGeometry
from rightofway.tasks.driving.geometry.route import (
    find_next_stop_line,
    get_stop_line_aspect,
    project_onto_route,
)
from rightofway.tasks.driving.runtime.baselines import (
    DriverParams,
    compute_offset_bounds,
    compute_pursuit_controls,
    plan_offset_and_speed,
)
from rightofway.tasks.driving.runtime.safety_shield import apply_safety_shield
from rightofway.tasks.driving.runtime.sensing import (
    FEATURE_COUNT,
    REAR_RANGE_M,
    compute_heading_error,
    count_wheels_off_road,
    project_vehicle,
    write_features,
)
from rightofway.tasks.driving.runtime.speed_limits import MAX_RED_LIGHT_SPEED_M_S
from rightofway.tasks.driving.simulation import rewards
from rightofway.tasks.driving.simulation.dynamics import (
    HALF_LENGTH_M,
    MAX_SPEED_M_S,
    WHEELBASE_M,
    clip_scalar,
    get_pose,
    integrate_dynamics,
    is_within_margin,
    set_pedal,
    update_wheel_angle,
)
from rightofway.tasks.driving.simulation.prefetch import prefetch_rows
from rightofway.tasks.driving.simulation.scene import (
    PHYSICS_SUBSTEPS,
    SENSING_RANGE_M,
    STEP_S,
    SceneBatch,
)
from rightofway.tasks.driving.simulation.siren import update_driver_response

GUIDANCE_FEATURE_COUNT = 3  # appended to the features of a guided driver
# A guided driver's maximum corrections to the rule-based offset and speed.
_CORRECTION_M, _CORRECTION_SHARE, _CORRECTION_M_S = 2.0, 0.3, 1.0
_OVERHANG_M = 0.2  # allowed at the road edge, since the wheels are inside the body
_MOVING_M_S = 0.3
_RESERVED_M, _RESERVED_S = 5.0, 3.5
_COLLISION_SAMPLES = 4  # per step, so that corners cannot tunnel through each other
_RED_TOLERANCE_M_S = 1.0  # above the red light speed limit


class DrivingStepOptions(NamedTuple):
    driver_params: DriverParams
    is_rule_compliant: bool = False  # no siren, and the rule-based driver obeys every rule
    is_guided: bool = False  # actions are corrections to the rule-based driver
    needs_rule_based_plan: bool = True
    has_safety_shield: bool = True
    uses_paper_rewards: bool = False  # the paper's rewards and termination
    has_physics: bool = True  # if False, the engine moves the ego and reports its collisions


@jit_entry
def apply_actions(
    geometry: LaneGeometry,
    scenes: SceneBatch,
    options: DrivingStepOptions,
    indices: Array,
    actions: Array,
) -> None:
    """A row of `actions` is throttle, steer, brake, reverse and handbrake, or two corrections."""
    for index in indices:
        ego, action = scenes.egos[index], actions[index]
        route = scenes.routes[index][: ego.stations]
        if ego.is_rule_based or options.is_guided:
            target_offset_m, speed = ego.target_offset_m, ego.target_m_s
            if not ego.is_rule_based:
                low_m, high_m = compute_offset_bounds(ego, route, options.driver_params)
                target_offset_m = clip_scalar(
                    target_offset_m - _CORRECTION_M * action[1],
                    low_m - _OVERHANG_M,
                    high_m + _OVERHANG_M,
                )
                speed = max(speed + action[0] * (_CORRECTION_SHARE * speed + _CORRECTION_M_S), 0.0)
            pedal, ego.steer, ego.reverse = compute_pursuit_controls(
                ego, route, options.driver_params, target_offset_m, speed
            )
            set_pedal(ego, pedal)
            ego.handbrake = False
        else:
            ego.throttle, ego.steer, ego.brake = action[0], action[1], action[2]
            ego.reverse, ego.handbrake = action[3] > 0.5, action[4] > 0.5
            target_offset_m = ego.offset_m + compute_heading_error(ego, route) * (
                2 + 0.3 * ego.speed_m_s
            )
        if options.has_safety_shield or ego.is_rule_based:
            apply_safety_shield(geometry, scenes, index, options.driver_params, target_offset_m)
        ego.last_x, ego.last_y, ego.last_m_s = ego.x, ego.y, ego.speed_m_s
        for _ in range(PHYSICS_SUBSTEPS * options.has_physics):
            integrate_dynamics(ego, STEP_S / PHYSICS_SUBSTEPS)
        if not options.has_physics:
            update_wheel_angle(ego, STEP_S)
        ego.step += 1
        ego.rule_based_s += STEP_S * ego.is_rule_based
        ego.time_s = ego.step * STEP_S


@jit_entry
def compute_expert_actions(scenes: SceneBatch, params: DriverParams, actions: Array) -> None:
    """Write the rule-based driver's pedal and steer to `actions`."""
    for index in range(len(actions)):
        ego = scenes.egos[index]
        route = scenes.routes[index][: ego.stations]
        pedal, steer, reverse = compute_pursuit_controls(
            ego, route, params, ego.target_offset_m, ego.target_m_s
        )
        actions[index, 0], actions[index, 1] = (-1.0, 0.0) if reverse else (pedal, steer)


@jit_entry
def finalize_step(
    geometry: LaneGeometry, scenes: SceneBatch, options: DrivingStepOptions, indices: Array
) -> None:
    """Update the outcome, reward, features and plan, after a step or the start of a trip."""
    for position, index in enumerate(indices):
        _prefetch_scene(scenes, indices[min(position + 1, len(indices) - 1)])
        ego, aspects, features = (
            scenes.egos[index],
            scenes.aspects[index],
            scenes.observations[index],
        )
        route, from_m = scenes.routes[index][: ego.stations], ego.along_m
        ego.along_m, ego.offset_m = project_onto_route(
            route, ego.x, ego.y, from_m + ego.speed_m_s * STEP_S
        )
        ego.idle_s = (ego.idle_s + STEP_S) * (abs(ego.speed_m_s) < _MOVING_M_S)
        _process_traffic(geometry, ego, route, scenes.others[index], scenes.drivers[index], options)
        others = scenes.others[index][: ego.other_count]
        if ego.step:
            _score_step(
                geometry,
                ego,
                route,
                aspects,
                from_m,
                options.uses_paper_rewards,
                scenes.terms[index],
            )
        write_features(geometry, ego, route, others, aspects, features)
        if options.needs_rule_based_plan:
            plan_offset_and_speed(
                geometry,
                ego,
                route,
                others,
                aspects,
                options.driver_params,
                options.is_rule_compliant,
            )
        if options.is_guided:
            features[FEATURE_COUNT] = clip_scalar(
                (ego.target_offset_m - ego.offset_m) / 2, -1.0, 1.0
            )
            features[FEATURE_COUNT + 1] = 2 * min(ego.target_m_s / MAX_SPEED_M_S, 1.0) - 1
            features[FEATURE_COUNT + 2] = clip_scalar(
                (ego.target_m_s - ego.speed_m_s) / 4, -1.0, 1.0
            )


@jit_kernel
def _prefetch_scene(scenes: SceneBatch, index: int) -> None:
    ego = scenes.egos[index]
    prefetch_rows(
        scenes.routes[index], int(ego.along_m - REAR_RANGE_M), int(ego.along_m + SENSING_RANGE_M)
    )
    prefetch_rows(scenes.others[index], 0, ego.other_count)


@jit_kernel
def _process_traffic(
    geometry: LaneGeometry,
    ego: Row,
    route: Table,
    others: Table,
    drivers: Table,
    options: DrivingStepOptions,
) -> None:
    retained_count = 0
    ego.reserved_distance_m = HALF_LENGTH_M + min(
        _RESERVED_M + _RESERVED_S * ego.speed_m_s, ego.stop_distance_m
    )
    for index in range(ego.other_count):
        other, driver = others[index], drivers[others[index].driver]
        was_detected = driver.last_detected_step == ego.step
        project_vehicle(ego, route, other)
        update_driver_response(geometry, ego, route, other, driver, not options.is_rule_compliant)
        if driver.is_removed and options.has_physics:
            ego.removed_vehicle_count += 1
        else:
            ego.has_collided |= options.has_physics and was_detected and _has_collided(ego, other)
            if retained_count < index:
                others[retained_count] = other
            retained_count += 1
    ego.other_count = retained_count


@jit_kernel
def _has_collided(ego: Row, other: Row) -> bool:
    """Return whether the ego and `other` overlapped at any time in the last step."""
    near_m = HALF_LENGTH_M + other.length_m / 2 + (abs(ego.speed_m_s) + other.speed_m_s) * STEP_S
    if (other.x - ego.x) ** 2 + (other.y - ego.y) ** 2 > (near_m + 1) ** 2:
        return False
    heading_change = ego.speed_m_s * STEP_S * math.tan(ego.wheel) / WHEELBASE_M
    for sample in range(_COLLISION_SAMPLES):
        fraction = sample / _COLLISION_SAMPLES
        x, y = ego.x + fraction * (ego.last_x - ego.x), ego.y + fraction * (ego.last_y - ego.y)
        cos, sin = (
            ego.cos + fraction * heading_change * ego.sin,
            ego.sin - fraction * heading_change * ego.cos,
        )
        if is_within_margin(
            (x, y, cos, sin), get_pose(other, -fraction * STEP_S * other.speed_m_s), other, 0.0
        ):
            return True
    return False


@jit_kernel
def _score_step(
    geometry: LaneGeometry,
    ego: Row,
    route: Table,
    aspects: Array,
    from_m: float,
    is_paper: bool,
    terms: Array,
) -> None:
    moved_m = math.sqrt((ego.x - ego.last_x) ** 2 + (ego.y - ego.last_y) ** 2)
    off_road_wheel_count, line = (
        count_wheels_off_road(geometry.surface, ego),
        find_next_stop_line(route, from_m + HALF_LENGTH_M),
    )
    has_crossed = line != NONE and line <= ego.along_m + HALF_LENGTH_M
    is_on_red = has_crossed and is_red(get_stop_line_aspect(geometry, aspects, route[line]))
    red_m_s = min(ego.speed_m_s, ego.last_m_s) * is_on_red
    ego.is_off_road = off_road_wheel_count > 0
    ego.driven_m += moved_m
    ego.off_road_m += moved_m * ego.is_off_road
    ego.red_light_violations += red_m_s > MAX_RED_LIGHT_SPEED_M_S + _RED_TOLERANCE_M_S
    ego.outcome = rewards.classify_outcome(ego, route, off_road_wheel_count, is_paper)
    if is_paper:
        rewards.compute_paper_reward_terms(geometry, ego, route, moved_m, terms)
    else:
        rewards.compute_default_reward_terms(ego, from_m, moved_m, red_m_s, terms)
    for term in terms:
        ego.reward += term
