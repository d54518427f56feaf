"""Reward functions in DeepRacer's format: the paper's three, or one from a user's file."""

import math
import runpy
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rightofway.errors import InputError
from rightofway.scenario.builders.sources import check_file, sanitize_text

RewardParams = dict[str, Any]
RewardFunction = Callable[[RewardParams], Any]
RewardSpec = str | Path | RewardFunction

PROGRESS_REWARD = "progress"  # the default, which minimises lap time and is built into the env
_MAX_REWARD = 1e5  # as in DeepRacer
_ZIGZAG_DEGREES = 15


def compute_centre_line_reward(params: RewardParams) -> float:
    """Return a reward that falls in three bands with the distance from the centre line."""
    share = params["distance_from_center"] / params["track_width"]
    return 1.0 if share <= 0.1 else 0.5 if share <= 0.25 else 0.1 if share <= 0.5 else 1e-3


def compute_no_zigzag_reward(params: RewardParams) -> float:
    """Return the centre line reward, reduced by 20% for a large steering angle."""
    return compute_centre_line_reward(params) * (
        0.8 if abs(params["steering_angle"]) > _ZIGZAG_DEGREES else 1.0
    )


def compute_speed_and_progress_reward(params: RewardParams) -> float:
    """Return the centre line reward plus the speed and the share of the lap completed."""
    if not params["all_wheels_on_track"]:
        return 1e-3
    return compute_centre_line_reward(params) + params["speed"] + params["progress"] / 100


PAPER_REWARDS: dict[str, RewardFunction] = {
    "centre-line": compute_centre_line_reward,
    "no-zigzag": compute_no_zigzag_reward,
    "speed-and-progress": compute_speed_and_progress_reward,
}


def load_reward(spec: RewardSpec) -> RewardFunction:
    """Resolve a function, a name in `PAPER_REWARDS`, or a Python file, which is executed."""
    if callable(spec):
        return spec
    if spec in PAPER_REWARDS:
        return PAPER_REWARDS[str(spec)]
    if not (path := Path(spec)).exists():
        raise InputError(
            f"{spec}: no such file; give a Python file or one of "
            f"{', '.join([PROGRESS_REWARD, *PAPER_REWARDS])}"
        )
    check_file(path, 1)
    try:
        function = runpy.run_path(str(path)).get("reward_function")
    except (Exception, SystemExit) as error:
        raise InputError(f"{path}: running it raised {_format_error(error)}") from error
    if not callable(function):
        raise InputError(f"{path}: it defines no reward_function(params)")
    return function


def compute_rewards(function: RewardFunction, steps: list[RewardParams]) -> list[float]:
    rewards = []
    for params in steps:
        step = params["steps"]
        try:
            reward = function(params)
        except (Exception, SystemExit) as error:
            raise InputError(
                f"{_format_function(function)} raised {_format_error(error)}, "
                f"at step {step} of a lap{_format_location(error)}"
            ) from error
        rewards.append(_to_float(reward))
        if not abs(rewards[-1]) <= _MAX_REWARD:
            raise InputError(
                f"{_format_function(function)} returned {sanitize_text(repr(reward))[:80]} "
                f"at step {step} of a lap; "
                f"it must return a number from {-_MAX_REWARD:,.0f} to {_MAX_REWARD:,.0f}"
            )
    return rewards


def _to_float(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _format_function(function: RewardFunction) -> str:
    code = getattr(function, "__code__", None)
    return f"{code.co_filename}: {code.co_name}" if code else "the reward function"


def _format_location(error: BaseException) -> str:
    """Describe the last traceback frame in the reward function's file, ignoring library frames."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    function_frames = [frame for frame in frames if frame.filename == frames[0].filename]
    return (
        f", in line {function_frames[-1].lineno} of {function_frames[-1].filename}"
        if function_frames
        else ""
    )


def _format_error(error: BaseException) -> str:
    return sanitize_text(f"{type(error).__name__}: {error}")
