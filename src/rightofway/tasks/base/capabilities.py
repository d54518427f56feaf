"""Optional protocols of a task. A `Task` subclass opts in by defining a protocol's methods."""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable
from xml.etree.ElementTree import Element

from rightofway.jit.records import Array
from rightofway.tasks.base.report_sections import ReportSections, TrajectoriesByController
from rightofway.tasks.base.task import EpisodeResult


@runtime_checkable
class SupportsReportSections(Protocol):
    """A task that adds its own tables and charts to a study's report."""

    def build_report_sections(self, trajectories: TrajectoriesByController, /) -> ReportSections:
        """Build the sections from one seed's runs of the plan and at most one other controller."""


@runtime_checkable
class SupportsFalsification(Protocol):
    """A task that `falsify` covers."""

    def get_detector_lanes(self, controller: Any, /) -> list[int]:
        """Return the indices of the lanes that may be closed, or whose detectors may be failed.

        Raises:
            InputError: `controller` uses no detectors.
        """

    def resolve_fallback(self, controller: Any, /) -> Any | None:
        """Return the fallback that `controller` uses in this scenario, or None."""


@runtime_checkable
class SupportsRetiming(Protocol):
    """A task whose studies export a fixed-time plan that SUMO runs without a controller."""

    def build_fixed_plan(
        self, ranked_baselines: Sequence[Any], /
    ) -> tuple[str, list[Element]] | None:
        """Return the kind and `tlLogic` elements of the best fixed-time baseline, or None."""


@runtime_checkable
class SupportsCheckpointMigration(Protocol):
    """A task whose checkpoints must be adapted to the scenario before training resumes."""

    def restore_checkpoint(
        self, best_controller: Any, trainer_state: dict[str, Array], /
    ) -> tuple[Any, dict[str, Array]]:
        """Return both arguments, adapted. It is called before `create_trainer`."""


@runtime_checkable
class SupportsOtherEngines(Protocol):
    """A task with an engine other than the twin and SUMO."""

    def run_on_engine(
        self, engine: str, controller: Any, seeds: list[int], /
    ) -> list[EpisodeResult]:
        """Run one episode for each seed on `engine`, which is any of the task's except SUMO."""


@runtime_checkable
class HasRedundantBaselines(Protocol):
    """A task with baselines that equal the plan in some scenarios. Studies skip those."""

    def duplicates_plan(self, kind: str, /) -> bool:
        """Return whether the baseline `kind` behaves as the plan does in this scenario."""
