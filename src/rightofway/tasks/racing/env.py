"""A batch of independent cars on one track. An episode is one lap from a standing start."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from rightofway.errors import InputError
from rightofway.jit.records import Array
from rightofway.learn.base import ObservationBatch, Spaces
from rightofway.tasks.base.batch_env import BatchEnv, StepResult
from rightofway.tasks.base.task_spec import check_one_of, reject_unknown_settings
from rightofway.tasks.racing.rewards import (
    PROGRESS_REWARD,
    RewardSpec,
    compute_rewards,
    load_reward,
)
from rightofway.tasks.racing.track import BUILT_IN_TRACK, Track

STEP_S = 1 / 15
MIN_SPEED_M_S, MAX_SPEED_M_S, MAX_WHEEL_ANGLE = 0.5, 4.0, np.radians(30)
WHEELBASE_M, HALF_WIDTH_M = 0.165, 0.1
ACCEL_M_S2, CORNERING_M_S2 = 3.0, 4.0  # the first also limits braking

_AHEAD_M = np.array([0.3, 0.6, 1.0, 1.4, 1.9, 2.5, 3.2, 4.0])
_TIME_LIMIT_LAPS = 1.5  # at the minimum speed
_IMAGE_PX = 512


class RacingBatchEnv(BatchEnv):
    """A car's position is the centre of its rear axle. Beyond its grip limit, it understeers."""

    agent_type = "car"
    spaces = Spaces((5 + 2 * len(_AHEAD_M),), 2, continuous=True)

    def __init__(
        self, track: Track, reward: RewardSpec, num_envs: int, random_start: bool = False
    ) -> None:
        """With `random_start`, a lap starts at a random position instead of the start line."""
        super().__init__(["car"], num_envs, "twin")
        self.track, self._random_start = track, random_start
        self._reward = None if reward == PROGRESS_REWARD else load_reward(reward)
        self._points, self._directions = np.zeros((2, num_envs), complex)
        self._speeds, self._wheel_angles, self._along_m, self._offset_m = np.zeros((4, num_envs))
        self._progress_m, self._lap_s, self._steps = np.zeros((3, num_envs))
        self._is_off_track, self._is_done = np.zeros((2, num_envs), bool)

    def reset_envs(self, seeds: dict[int, int]) -> ObservationBatch:
        cars, track = list(seeds), self.track
        samples = np.array([np.random.default_rng(seed).random(3) for seed in seeds.values()])
        along_m = samples[:, 0] * track.length_m * self._random_start
        offset_m = (samples[:, 1] - 0.5) * track.get_width_m(along_m) / 4
        direction = track.get_direction(along_m)
        self._points[cars] = track.get_point(along_m) + 1j * direction * offset_m
        self._directions[cars] = direction * np.exp(0.2j * (samples[:, 2] - 0.5))
        self._along_m[cars], self._offset_m[cars] = along_m, offset_m
        for values in (
            self._speeds,
            self._wheel_angles,
            self._progress_m,
            self._lap_s,
            self._steps,
        ):
            values[cars] = 0
        self._is_off_track[cars] = self._is_done[cars] = False
        return self._build_observations()

    def step(self, actions: Array) -> StepResult:
        actions, track, is_active = np.asarray(actions, float), self.track, ~self._is_done
        if actions.size != 2 * self.num_envs or not np.isfinite(actions).all():
            raise InputError("an action must be two finite numbers: steering and speed")
        steering, speed_action = actions.reshape(-1, 2).clip(-1, 1).T
        self._integrate_dynamics(steering, speed_action, is_active)
        along_m, self._offset_m = track.project_points(self._points, self._along_m)
        step_progress_m = (along_m - self._along_m + track.length_m / 2) % track.length_m
        step_progress_m = (step_progress_m - track.length_m / 2) * is_active
        self._along_m, self._progress_m = along_m, self._progress_m + step_progress_m
        self._steps += is_active
        self._is_off_track = np.abs(self._offset_m) > track.get_width_m(along_m) / 2 + HALF_WIDTH_M
        is_completed = is_active & ~self._is_off_track & (self._progress_m >= track.length_m)
        overshoot = (self._progress_m[is_completed] - track.length_m) / step_progress_m[
            is_completed
        ]
        self._lap_s[is_completed] = (self._steps[is_completed] - overshoot) * STEP_S
        rewards = np.zeros(self.num_envs, np.float32)
        if self._reward:
            rewards[is_active] = compute_rewards(
                self._reward, self._build_reward_params(np.flatnonzero(is_active))
            )
        else:  # total progress is equal for all laps, so the penalties determine the optimum
            rewards += is_active * (step_progress_m - 0.2 - 5.0 * self._is_off_track)
        terminated = self._is_off_track | (self._lap_s > 0)
        is_late = self._steps * STEP_S > _TIME_LIMIT_LAPS * track.length_m / MIN_SPEED_M_S
        self._is_done = terminated | is_late
        return StepResult(self._build_observations(), rewards, terminated, self._is_done.copy())

    def _integrate_dynamics(self, steering: Array, speed_action: Array, is_active: Array) -> None:
        target_m_s = MIN_SPEED_M_S + (MAX_SPEED_M_S - MIN_SPEED_M_S) * (speed_action + 1) / 2
        change_m_s = (target_m_s - self._speeds).clip(-ACCEL_M_S2 * STEP_S, ACCEL_M_S2 * STEP_S)
        mean_m_s, self._wheel_angles = self._speeds + change_m_s / 2, steering * MAX_WHEEL_ANGLE
        max_curvature = CORNERING_M_S2 / mean_m_s**2
        distance_m = mean_m_s * STEP_S * is_active
        heading_change = (np.tan(self._wheel_angles) / WHEELBASE_M).clip(
            -max_curvature, max_curvature
        ) * distance_m
        half_turn = np.exp(0.5j * heading_change)
        self._points += (
            self._directions * half_turn * distance_m * np.sinc(heading_change / (2 * np.pi))
        )
        self._directions *= half_turn**2
        self._speeds += change_m_s * is_active

    def _build_observations(self) -> ObservationBatch:
        track, inverse_rotation = self.track, self._directions.conj()
        ahead = track.get_point(self._along_m[:, None] + _AHEAD_M) - self._points[:, None]
        ahead *= inverse_rotation[:, None] / (_AHEAD_M + 0.5)
        half_width_m = track.get_width_m(self._along_m) / 2
        relative_heading = self._directions / track.get_direction(self._along_m)
        ego_features = (
            2 * self._speeds / MAX_SPEED_M_S - 1,
            self._offset_m / (half_width_m + HALF_WIDTH_M),
            half_width_m - 0.5,
            relative_heading.imag,
            relative_heading.real,
        )
        vectors = np.column_stack([*ego_features, ahead.real, ahead.imag]).clip(-1, 1)
        return ObservationBatch(vectors.astype(np.float32), np.ones((self.num_envs, 2), bool))

    def _build_reward_params(self, cars: Array) -> list[dict[str, Any]]:
        track, along_m, offset_m = self.track, self._along_m[cars], self._offset_m[cars]
        widths_m = track.get_width_m(along_m)
        previous_waypoints = track.waypoint_m.searchsorted(along_m, "right") - 1
        front_offset_m = (
            offset_m + WHEELBASE_M * (self._directions[cars] / track.get_direction(along_m)).imag
        )
        columns = {
            "x": self._points[cars].real,
            "y": self._points[cars].imag,
            "heading": np.angle(self._directions[cars], deg=True),
            "speed": self._speeds[cars],
            "steering_angle": np.degrees(self._wheel_angles[cars]),
            "progress": (100 * self._progress_m[cars] / track.length_m).clip(0, 100),
            "steps": self._steps[cars].astype(int),
            "track_width": widths_m,
            "distance_from_center": np.abs(offset_m),
            "is_left_of_center": offset_m > 0,
            "all_wheels_on_track": np.abs([offset_m, front_offset_m]).max(0) + HALF_WIDTH_M
            <= widths_m / 2,
            "is_offtrack": self._is_off_track[cars],
            "closest_waypoints": np.column_stack(
                [previous_waypoints, (previous_waypoints + 1) % len(track.waypoints)]
            ),
        }
        constants = {
            "track_length": track.length_m,
            "is_reversed": track.is_clockwise,
            "is_crashed": False,
        }
        return [
            {
                **dict(zip(columns, row, strict=True)),
                **constants,
                "waypoints": track.waypoints.copy(),  # some reward functions mutate it
                "closest_objects": [0, 0],
                "objects_distance": [],
                "objects_heading": [],
                "objects_left_of_center": [],
                "objects_location": [],
                "objects_speed": [],
            }
            for row in zip(*(column.tolist() for column in columns.values()), strict=True)
        ]

    def get_metrics(self, index: int) -> dict[str, float]:
        """`lap_s` is present only if the lap was completed."""
        lap_s, progress = float(self._lap_s[index]), self._progress_m[index] / self.track.length_m
        metrics = {"completed": float(lap_s > 0), "progress": float(np.clip(progress, 0, 1))}
        return metrics | ({"lap_s": lap_s} if lap_s else {})

    def render_frame(self, index: int) -> Array:
        edges = np.r_[self.track.inner, self.track.outer]
        low = complex(edges.real.min(), edges.imag.max()) + (-0.3 + 0.3j)
        px_per_m = _IMAGE_PX / (max(np.ptp(edges.real), np.ptp(edges.imag)) + 0.6)

        def to_pixels(points: Array) -> list[float]:
            return ((points - low).conj() * px_per_m).view(float).tolist()

        image = Image.new("RGB", (_IMAGE_PX, _IMAGE_PX), (0, 110, 70))
        draw = ImageDraw.Draw(image)
        draw.polygon(to_pixels(edges), fill=(50, 50, 50))
        for edge in (self.track.inner, self.track.outer):
            draw.line(to_pixels(edge), "white", 2)
        body = np.array([-0.05 + 0.1j, 0.2 + 0.1j, 0.25, 0.2 - 0.1j, -0.05 - 0.1j])
        draw.polygon(to_pixels(self._points[index] + self._directions[index] * body), fill="orange")
        return np.array(image)

    def close(self) -> None:
        pass


def create_racing_env(
    agents: int | None,
    *,
    track: Any = None,
    scenario: Any = None,
    reward_function: RewardSpec = PROGRESS_REWARD,
    random_start: bool = False,
    engine: str = "twin",
    render_mode: str | None = None,
    **unknown: Any,
) -> RacingBatchEnv:
    """Create the `BatchEnv` of Racetrack-v0. `scenario` is an alias of `track`."""
    known_names = ["track", "reward_function", "random_start", "render_mode"]
    reject_unknown_settings(unknown, known_names, " of this environment")
    check_one_of("engine", engine, ["twin"])
    check_one_of("render_mode", render_mode, (None, "rgb_array"))
    return RacingBatchEnv(
        Track(track or scenario or BUILT_IN_TRACK), reward_function, agents or 1, random_start
    )
