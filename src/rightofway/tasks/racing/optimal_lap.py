"""The minimum lap time, by joint optimisation of the racing line and the speed profile."""

from collections.abc import Callable

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import minimize

from rightofway.jit.records import Array
from rightofway.tasks.racing.env import (
    ACCEL_M_S2,
    CORNERING_M_S2,
    HALF_WIDTH_M,
    MAX_SPEED_M_S,
    MAX_WHEEL_ANGLE,
    WHEELBASE_M,
)
from rightofway.tasks.racing.track import Track

_GATE_SPACING_M, _MAX_GATES = 0.28, 160
_SMOOTHING_M = 0.5
_START_SHARE = 1 / 8  # maximum offset of the start, as a share of the track width


def compute_min_lap_time_s(track: Track) -> float:
    """Return the minimum time from a standing start, with at least one wheel on the track.

    The variables are the car's offset and speed at each of a sequence of gates across the track.
    The constraints are its acceleration, braking, grip and maximum wheel angle.
    """
    gate_count = min(round(track.length_m / _GATE_SPACING_M), _MAX_GATES) + 1
    centres, normals, bounds = _build_gates(track, gate_count)

    def compute_segments(variables: Array) -> tuple[Array, Array, Array]:
        segments = np.diff(centres + normals * variables[..., :gate_count])
        curvatures = np.angle(segments[..., 1:] / segments[..., :-1])
        curvatures /= (np.abs(segments[..., 1:]) + np.abs(segments[..., :-1])) / 2
        return np.abs(segments), curvatures, variables[..., gate_count:]

    def compute_lap_time_s(variables: Array) -> Array:
        lengths_m, _, speeds = compute_segments(variables)
        return (2 * lengths_m / (speeds[..., 1:] + speeds[..., :-1])).sum(-1)

    def compute_slack(variables: Array) -> Array:
        lengths_m, curvatures, speeds = compute_segments(variables)
        energy_gains, max_gains = np.diff(speeds**2) / 2, ACCEL_M_S2 * lengths_m
        max_curvatures = np.minimum(
            CORNERING_M_S2 / speeds[..., 1:-1] ** 2, np.tan(MAX_WHEEL_ANGLE) / WHEELBASE_M
        )
        return np.concatenate(
            [
                max_gains - energy_gains,
                max_gains + energy_gains,
                max_curvatures - curvatures,
                max_curvatures + curvatures,
            ],
            -1,
        )

    def compute_jacobian(function: Callable[[Array], Array], variables: Array) -> Array:
        perturbations = 1e-6 * np.eye(len(variables))
        return (function(variables + perturbations) - function(variables - perturbations)).T / 2e-6

    result = minimize(
        compute_lap_time_s,
        np.r_[np.mean(bounds, 1), 0, np.ones(gate_count - 1)],
        method="SLSQP",
        jac=lambda variables: compute_jacobian(compute_lap_time_s, variables),
        bounds=[*bounds, (0, 0), *[(0.1, MAX_SPEED_M_S)] * (gate_count - 1)],
        constraints={
            "type": "ineq",
            "fun": compute_slack,
            "jac": lambda variables: compute_jacobian(compute_slack, variables),
        },
        options={"maxiter": 300, "ftol": 1e-4},
    )
    return float(result.fun)


def _build_gates(track: Track, count: int) -> tuple[Array, Array, list[tuple[float, float]]]:
    """Return each gate's centre, normal and offset bounds. Smoothing keeps gates from crossing."""
    along_m = np.linspace(0, track.length_m, count)
    sigma = _SMOOTHING_M / along_m[1]
    smoothed = gaussian_filter1d(track.get_point(along_m[:-1]), sigma, mode="wrap")
    normals = 1j * np.exp(1j * np.angle(np.roll(smoothed, -1) - np.roll(smoothed, 1)))
    centres, normals = np.r_[smoothed, smoothed[0]], np.r_[normals, normals[0]]
    centres[[0, -1]], normals[[0, -1]] = (
        track.get_point(along_m[:1]),
        1j * track.get_direction(along_m[:1]),
    )
    bounds = []
    for centre, normal, gate_m in zip(centres, normals, along_m, strict=True):
        offsets_m = np.linspace(-1.5, 1.5, 601) * track.get_width_m(np.array(gate_m))
        positions = track.project_points(
            centre + normal * offsets_m, np.full(len(offsets_m), gate_m)
        )
        is_off_track = (
            np.abs(positions.offset_m) > track.get_width_m(positions.along_m) / 2 + HALF_WIDTH_M
        )
        bounds.append(
            (
                offsets_m[is_off_track & (offsets_m < 0)].max(initial=offsets_m[0]),
                offsets_m[is_off_track & (offsets_m > 0)].min(initial=offsets_m[-1]),
            )
        )
    start_m = float(track.get_width_m(along_m[0])) * _START_SHARE
    return centres, normals, [(-start_m, start_m), *bounds[1:]]
