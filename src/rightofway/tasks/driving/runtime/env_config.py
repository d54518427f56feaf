"""The observation and action spaces of a learned driver, and the decoding of its actions."""

from dataclasses import dataclass
from itertools import product
from typing import get_args

import numpy as np

from rightofway.errors import InputError
from rightofway.jit.records import Array
from rightofway.learn.base import Spaces
from rightofway.tasks.base.task_spec import check_one_of
from rightofway.tasks.driving.config import ControlMode
from rightofway.tasks.driving.runtime.sensing import FEATURE_COUNT
from rightofway.tasks.driving.simulation.step import GUIDANCE_FEATURE_COUNT

VECTOR, IMAGE = "vector", "image"
CONTROL_COUNT = 5  # throttle, steer, brake, reverse and handbrake

_THROTTLES, _STEERS = (0, 0.3, 0.6, 1), (0, 0.75, 0.5, 0.25, -0.75, -0.5, -0.25)
_BRAKE = 0, 0, 1, 0, 0
_PAPER_CONTROLS = np.array([*((*pair, 0, 0, 0) for pair in product(_THROTTLES, _STEERS)), _BRAKE])
_ACTION_COUNTS = {"paper": len(_PAPER_CONTROLS) - 1, "paper-brake": len(_PAPER_CONTROLS)}


@dataclass(frozen=True)
class EnvConfig:
    observation: str = VECTOR
    controls: str = "continuous"
    image_px: int = 300

    def __post_init__(self) -> None:
        check_one_of("observation", self.observation, (VECTOR, IMAGE))
        check_one_of("controls", self.controls, get_args(ControlMode))

    @property
    def is_guided(self) -> bool:
        return self.controls == "guided"

    @property
    def spaces(self) -> Spaces:
        is_image, action_count = self.observation == IMAGE, _ACTION_COUNTS.get(self.controls)
        shape = (FEATURE_COUNT + GUIDANCE_FEATURE_COUNT * self.is_guided,)
        return Spaces(
            (self.image_px, self.image_px, 3) if is_image else shape,
            action_count or (CONTROL_COUNT if self.controls == "full" else 2),
            continuous=not action_count,
            is_image=is_image,
        )

    def as_controls(self, actions: Array, count: int) -> Array:
        """Decode `actions` to [ambulance, control]. A guided driver's corrections pass through."""
        spaces, values = self.spaces, np.asarray(actions, float)
        if values.size != count * (spaces.actions if spaces.continuous else 1):
            expected = f"{spaces.actions} numbers" if spaces.continuous else "one number"
            raise InputError(
                f"the actions have shape {values.shape}; give {expected} for each driver"
            )
        if not np.isfinite(values).all():
            raise InputError("an action is NaN or infinite")
        if not spaces.continuous:
            if not (values == values.round().clip(0, spaces.actions - 1)).all():
                raise InputError(f"an action is not a whole number from 0 to {spaces.actions - 1}")
            return _PAPER_CONTROLS[values.astype(int).ravel()]
        controls = np.zeros((count, CONTROL_COUNT))
        controls[:, : spaces.actions] = values.reshape(count, -1).clip(-1, 1)
        if self.controls == "continuous":
            controls[:, 2] = -controls[:, 0]
        if not self.is_guided:
            controls[:, 0:3:2] = controls[:, 0:3:2].clip(0)
        return controls
