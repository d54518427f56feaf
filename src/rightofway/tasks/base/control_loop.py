"""The per-step control of a simulation: sense, check, decide, act."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from rightofway.assurance.monitor import Violation
from rightofway.assurance.runtime_assurance import RuntimeAssurance
from rightofway.engine.base import DETECTION, Engine
from rightofway.jit.records import Array


class ControlLoop(Protocol):
    """Runs one controller of any task. Call `step` before each step of the simulation."""

    observation_buffers: Any  # with a leading batch axis

    @abstractmethod
    def update_sensors(self) -> None:
        """Bring the sensor readings up to date. A second call in one step changes nothing."""

    @abstractmethod
    def is_decision_due(self) -> bool:
        """Return whether a policy outside the kernels is to decide in this step."""

    @abstractmethod
    def write_observations(self) -> None:
        """Write the current observations to `observation_buffers`."""

    @abstractmethod
    def query_policy(self) -> None:
        """If a decision is due, call the policy and pass its decoded actions to `set_requests`.

        It does nothing for a compiled controller, or where an environment's user acts.

        Raises:
            PolicyError: The policy has a fallback, and raised, timed out or returned NaN.
        """

    @abstractmethod
    def set_requests(self, requests: Array) -> None:
        """Store decoded actions, which hold until the next decision.

        Args:
            requests: A row for each agent.
        """

    @abstractmethod
    def check_invariants(self) -> Mapping[int, Violation]:
        """Return the most severe violation of each area that has one, by area index.

        Raises:
            PolicyError: A compiled policy has produced NaN since the last check.
        """

    @abstractmethod
    def apply_actions(self) -> None:
        """Pass the active controller's actions through the safety layer to the simulation.

        A compiled controller also chooses its actions here, and not in `query_policy`.
        """

    @abstractmethod
    def step(self) -> None:
        """Update the sensors, check the invariants, query the policy and apply the actions."""


class EngineControlLoop(ControlLoop):
    """The base class of loops that control one `Engine`.

    A subclass sets `time_s`, `sensed_s` and `detections` in `update_sensors`. To run with a
    fallback it sets `assurance`, and overrides `check_invariants` and `switch_controllers`.
    """

    controller_state: Any

    def __init__(self, engine: Engine) -> None:
        self.engine, self.detections = engine, np.zeros(0, DETECTION)
        self.assurance: RuntimeAssurance | None = None
        # The simulation times of the current step, the last detection and the last decision.
        self.time_s = self.sensed_s = self._decided_s = -np.inf

    def step(self) -> None:
        self.update_sensors()
        if self.assurance:
            self.assurance.supervise_step(self)  # calls `check_invariants` and `query_policy`
        else:
            self.query_policy()
        self.apply_actions()

    def check_invariants(self) -> Mapping[int, Violation]:
        return {}

    def switch_controllers(self, is_fallback_active: Array) -> float:
        """See `SupervisedLoop.switch_controllers`."""
        raise NotImplementedError(f"{type(self).__name__} has no fallback to switch to")
