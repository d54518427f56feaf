"""The ambulance: a kinematic bicycle model with power and grip limits, and CARLA's footprint."""

import math

from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import Row

LENGTH_M, WIDTH_M = 6.37, 2.35
HALF_LENGTH_M, HALF_WIDTH_M = LENGTH_M / 2, WIDTH_M / 2
WHEELBASE_M, TRACK_M = 4.0, 2.0  # the axles are symmetric about the centre
MAX_SPEED_M_S, MAX_REVERSE_SPEED_M_S = 25.0, 4.0
BRAKE_M_S2, CORNERING_M_S2 = 7.0, 6.0
MAX_WHEEL_ANGLE = math.radians(40)

_MAX_ACCEL_M_S2, _POWER_W_KG = 3.5, 55.0
_COASTING_M_S2, _DRAG_PER_M, _HANDBRAKE_M_S2 = 0.8, 4e-4, 4.0
_GRIP_M_S2 = 8.0  # the friction circle of braking and cornering
_STEERING_PER_S = math.radians(90)
_CLEARANCES_M = 0.25, 0.15, 0.08, 0.03
_DEADLOCK_TIMEOUT_S = 8.0

# The x and y of the centre, and the cosine and sine of the heading.
Pose = tuple[float, float, float, float]


@jit_kernel
def clip_scalar(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@jit_kernel
def compute_max_wheel_angle(speed: float) -> float:
    """Return the wheel angle at full steer. At high `speed` it slightly exceeds the grip limit."""
    return min(MAX_WHEEL_ANGLE, 1.2 * CORNERING_M_S2 * WHEELBASE_M / max(speed * speed, 1.0))


@jit_kernel
def update_wheel_angle(ego: Row, seconds: float) -> None:
    max_change = _STEERING_PER_S * seconds
    ego.wheel += clip_scalar(
        -ego.steer * compute_max_wheel_angle(ego.speed_m_s) - ego.wheel, -max_change, max_change
    )


@jit_kernel
def integrate_dynamics(ego: Row, seconds: float) -> None:
    """Advance `ego` by `seconds` under its controls."""
    update_wheel_angle(ego, seconds)
    speed = ego.speed_m_s
    ego.speed_m_s = _integrate_speed(ego, seconds)
    mean_m_s, accel = (speed + ego.speed_m_s) / 2, (ego.speed_m_s - speed) / seconds
    grip = min(math.sqrt(max(_GRIP_M_S2**2 - accel * accel, 0.0)), CORNERING_M_S2)
    max_curvature = grip / max(mean_m_s * mean_m_s, 1e-6)  # beyond which it understeers
    curvature = clip_scalar(math.tan(ego.wheel) / WHEELBASE_M, -max_curvature, max_curvature)
    ego.x, ego.y, ego.cos, ego.sin = _integrate_pose(ego, curvature, mean_m_s * seconds)
    ego.heading += curvature * mean_m_s * seconds


@jit_kernel
def _integrate_pose(ego: Row, curvature: float, distance_m: float) -> Pose:
    """Return the pose after the rear axle has travelled `distance_m` at `curvature`."""
    half_cos, half_sin = math.cos(curvature * distance_m / 2), math.sin(curvature * distance_m / 2)
    mid_cos, mid_sin = (
        ego.cos * half_cos - ego.sin * half_sin,
        ego.sin * half_cos + ego.cos * half_sin,
    )
    cos, sin = mid_cos * half_cos - mid_sin * half_sin, mid_sin * half_cos + mid_cos * half_sin
    x = ego.x + distance_m * mid_cos + (cos - ego.cos) * WHEELBASE_M / 2
    y = ego.y + distance_m * mid_sin + (sin - ego.sin) * WHEELBASE_M / 2
    return x, y, cos, sin


@jit_kernel
def _integrate_speed(ego: Row, seconds: float) -> float:
    speed, throttle = ego.speed_m_s, ego.throttle * (not ego.handbrake)
    speed += throttle * _compute_max_accel(speed) * seconds * (-1 if ego.reverse else 1)
    resistance = ego.brake * BRAKE_M_S2 + ego.handbrake * _HANDBRAKE_M_S2 + _compute_drag(speed)
    speed_loss = min(resistance + (1 - throttle) * _COASTING_M_S2, BRAKE_M_S2) * seconds
    return clip_scalar(
        speed - clip_scalar(speed, -speed_loss, speed_loss), -MAX_REVERSE_SPEED_M_S, MAX_SPEED_M_S
    )


@jit_kernel
def _compute_max_accel(speed: float) -> float:
    return min(_MAX_ACCEL_M_S2, _POWER_W_KG / max(abs(speed), 1.0))


@jit_kernel
def _compute_drag(speed: float) -> float:
    return _DRAG_PER_M * speed * speed


@jit_kernel
def compute_pedal(speed: float, accel: float) -> float:
    """Return the throttle, or if negative the brake, that produces `accel` at `speed`."""
    required_accel = accel + _COASTING_M_S2 + _compute_drag(speed)
    return clip_scalar(
        required_accel
        / (_compute_max_accel(speed) + _COASTING_M_S2 if required_accel > 0 else BRAKE_M_S2),
        -1.0,
        1.0,
    )


@jit_kernel
def set_pedal(ego: Row, pedal: float) -> None:
    ego.throttle, ego.brake = max(pedal, 0.0), max(-pedal, 0.0)


@jit_kernel
def get_pose(body: Row, ahead_m: float) -> Pose:
    return body.x + ahead_m * body.cos, body.y + ahead_m * body.sin, body.cos, body.sin


@jit_kernel
def is_within_margin(ego_pose: Pose, other_pose: Pose, other: Row, margin_m: float) -> bool:
    """Return whether the ego and `other`, at these poses, are within `margin_m` of each other.

    This is the separating axis test for two rectangles.
    """
    (x, y, cos, sin), (other_x, other_y, other_cos, other_sin) = ego_pose, other_pose
    dx, dy = other_x - x, other_y - y
    along, across = abs(cos * other_cos + sin * other_sin), abs(cos * other_sin - sin * other_cos)
    half_length_m, half_width_m = other.length_m / 2 + margin_m, other.width_m / 2 + margin_m
    return (
        abs(dx * cos + dy * sin) < HALF_LENGTH_M + half_length_m * along + half_width_m * across
        and abs(dy * cos - dx * sin) < HALF_WIDTH_M + half_length_m * across + half_width_m * along
        and abs(dx * other_cos + dy * other_sin)
        < half_length_m + HALF_LENGTH_M * along + HALF_WIDTH_M * across
        and abs(dy * other_cos - dx * other_sin)
        < half_width_m + HALF_LENGTH_M * across + HALF_WIDTH_M * along
    )


@jit_kernel
def compute_clearance_m(ego: Row, other: Row) -> float:
    """Return the clearance to maintain: less than the current one, so that the two can separate."""
    if ego.idle_s > _DEADLOCK_TIMEOUT_S:
        return 0.0
    for clearance_m in _CLEARANCES_M:
        if not is_within_margin(get_pose(ego, 0.0), get_pose(other, 0.0), other, clearance_m):
            return clearance_m
    return 0.0


@jit_kernel
def compute_pose_from_ends(
    front: tuple[float, float], back: tuple[float, float], length_m: float
) -> Pose:
    """Return the pose as in SUMO: `front` is on the path, and the heading is from `back`."""
    dx, dy = front[0] - back[0], front[1] - back[1]
    distance_m = max(math.sqrt(dx * dx + dy * dy), 1e-9)
    cos, sin = dx / distance_m, dy / distance_m
    return front[0] - cos * length_m / 2, front[1] - sin * length_m / 2, cos, sin
