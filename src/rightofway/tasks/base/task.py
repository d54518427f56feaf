"""The base class of tasks, which studies, environments and `attach` use."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from rightofway.assurance.monitor import SwitchEvent
from rightofway.cluster.local_pool import Pool
from rightofway.engine.trajectory import Trajectories
from rightofway.engine.twin.simulator import Twin
from rightofway.errors import InputError
from rightofway.jit.records import Array
from rightofway.scenario.config import ScenarioConfig
from rightofway.scenario.loader import Scenario
from rightofway.scenario.perturbations import Perturbation
from rightofway.tasks.base.batch_env import BatchEnv
from rightofway.tasks.base.controller import Controller
from rightofway.tasks.base.faults import FaultEvent, FaultLog
from rightofway.tasks.base.task_spec import (
    PLAN,
    TaskSpec,
    TrainingConfig,
)
from rightofway.tasks.base.trainer import Trainer


@dataclass(frozen=True)
class EpisodeResult:
    metrics: dict[str, float]
    faults: dict[str, int] = field(default_factory=dict)
    fallback: str | None = None
    switches: list[SwitchEvent] = field(default_factory=list)
    trips: list[float | None] = field(default_factory=list)  # each trip's primary metric, or None
    trajectories: list[Trajectories] = field(default_factory=list)  # if they were recorded
    fault_events: list[FaultEvent] = field(default_factory=list)  # the first of each kind

    def with_faults(self, log: FaultLog) -> "EpisodeResult":
        """Return a copy with an audit's counts and events, and the metric `audit_faults`."""
        metrics = self.metrics | {"audit_faults": log.counts.total()}
        return replace(self, metrics=metrics, faults=dict(log.counts), fault_events=log.events)


Evaluator = Callable[[list[int], Perturbation | None], list[EpisodeResult]]
SumoJob = tuple[Callable[..., EpisodeResult], *tuple[Any, ...]]


class Task[C: Controller](ABC):
    """The factories of one task on one scenario. `capabilities.py` has the optional protocols.

    The constructor raises `InputError` if `config` does not fit `scenario`.

    Attributes:
        spec: The task's description.
        controller_class: Its `Controller` subclass.
        scenario: The scenario, as returned by `prepare_scenario`.
        config: An instance of `spec.config_class`.
        cases: The perturbations that are mixed into training.
        validation_seed_count: That of `spec.selection`, unless the task scales it to the scenario.
    """

    spec: ClassVar[TaskSpec]
    controller_class: ClassVar[Any]

    def __init__(self, scenario: Scenario, config: Any, cases: Sequence[Perturbation] = ()) -> None:
        self.scenario, self.config, self.cases = scenario, config, cases
        self.validation_seed_count = self.spec.selection.validation_seed_count

    @abstractmethod
    def create_evaluator(self, controller: C) -> Evaluator:
        """Return a function that runs `controller` in the twin, given seeds and a perturbation."""

    @abstractmethod
    def create_sumo_job(self, controller: C) -> SumoJob:
        """Return `(function, *arguments)`, which runs `controller` for one episode in SUMO.

        A worker process calls `function(scenario_config, *arguments, seed, output_directory)`.
        """

    @abstractmethod
    def create_trainer(self, training_config: TrainingConfig, pool: Pool, /) -> Trainer:
        """Return the trainer that `training_config` selects. It may run episodes on `pool`."""

    @classmethod
    @abstractmethod
    def attach(cls, controller: C, sumo: Any, **options: Any) -> Any:
        """Return an adapter whose `step` the user calls before each `sumo.simulationStep`."""

    @classmethod
    def create_env(
        cls, scenario: Scenario, engine: str, agents: int | None, vary: bool, **options: Any
    ) -> BatchEnv:
        """Return a batched environment of `agents` agents, or with None all of one simulation.

        Raises:
            InputError: An option is invalid or, by default, the task has no environment.
        """
        raise InputError(f"the {cls.spec.name} task has no environment")

    @classmethod
    def wrap_policy(cls, act: Callable[[Array, Array], Any], **options: Any) -> C:
        """Return a controller that calls `act(observations, masks)`, with one row for each agent.

        Raises:
            InputError: An option is invalid or, by default, the task has no environment.
        """
        raise InputError(f"the {cls.spec.name} task has no environment, so it runs no such policy")

    @classmethod
    def supports_scenario(cls, scenario: Scenario) -> bool:
        """Return whether this is the default task for `scenario`. By default, False."""
        return False

    @classmethod
    def describe_detection(cls, scenario: Scenario) -> str:
        """Return sentences that explain the result of `supports_scenario`. By default, ""."""
        return ""

    @classmethod
    def prepare_scenario(cls, scenario: Scenario) -> Scenario:
        """Return the scenario to run, with any equipment added. By default, `scenario`."""
        return scenario

    @classmethod
    def get_preset(cls, scenario: Scenario, name: str | None, algo: str) -> dict[str, Any]:
        """Return the settings of the preset `name`, or the defaults for None. `algo` may be ""."""
        return {}

    @classmethod
    def with_fallback(cls, controller: C, fallback: C) -> C:
        """Return a copy of `controller` with the baseline `fallback`. The plan gets none."""
        if controller.kind == PLAN:
            return controller
        return replace(controller, fallback=fallback.without_fallback())

    def select_fallback(self, ranked_baselines: Sequence[C], /) -> C:
        """Return the baseline to use as a fallback. By default the first, which is the best."""
        return ranked_baselines[0]

    def prepare_controller(self, controller: C) -> C:
        """Return `controller`, tuned for the scenario if necessary. By default, unchanged.

        Raises:
            InputError: `controller` does not fit the scenario.
        """
        return controller

    def get_warnings(self) -> list[str]:
        """Return the caveats of this scenario's results. By default, none."""
        return []

    @property
    def skip_reason(self) -> str | None:
        """Why there is nothing to train in this scenario. By default, None."""
        return None

    @cached_property
    def twin(self) -> Twin:
        return Twin(self.scenario, self.cases)


def create_baseline[C: Controller](task: Task[C], kind: str) -> C:
    """Return the baseline `kind`, tuned for the scenario of `task`."""
    return task.prepare_controller(task.controller_class(kind, config=task.config))


def submit_sumo_run(
    task: Task[Any],
    pool: Pool,
    controller: Any,
    seed: int,
    output_directory: Path | None = None,
    config: ScenarioConfig | None = None,
) -> Future[EpisodeResult]:
    """Start one episode in SUMO. `config` replaces the scenario's, on the same network."""
    function, *arguments = task.create_sumo_job(controller)
    config = config or task.scenario.config
    return pool.submit(function, config, *arguments, seed, outputs=output_directory)
