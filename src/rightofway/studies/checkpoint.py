"""The checkpoint from which an interrupted run resumes."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rightofway.errors import InputError
from rightofway.jit.records import Array
from rightofway.scenario.config import ScenarioConfig
from rightofway.scenario.loader import Scenario
from rightofway.scenario.perturbations import Perturbation
from rightofway.scenario.xml import find_included_files
from rightofway.storage import formats
from rightofway.storage.migrations import list_format3_phases
from rightofway.studies.config import Settings
from rightofway.tasks.base.capabilities import SupportsCheckpointMigration
from rightofway.tasks.base.task import Task

_BUDGET_SETTINGS = "minutes", "steps"  # the settings that a resumed run may change

type InputDigests = dict[str, str]  # the SHA-256 of each input of a run, by its path


@dataclass(frozen=True)
class Candidate:
    """A validated snapshot of the policy, after `steps` of training."""

    controller: Any
    steps: int
    cost: float  # validation cost, on the training engine


@dataclass(frozen=True)
class Checkpoint:
    best: Candidate
    wall_s: float
    curve: list[dict[str, float]]
    trainer_state: dict[str, Array]
    input_digests: InputDigests | None  # None if an earlier release wrote it

    def save(self, path: Path, task: Task[Any]) -> None:
        best_header, best_tensors = self.best.controller.serialize()
        header = {
            "scenario": _hash_scenario(task.scenario),
            "inputs": self.input_digests,
            "best": {
                "controller": best_header,
                "steps": self.best.steps,
                task.spec.report.cost_metric.metric: self.best.cost,
            },
            "wall_s": self.wall_s,
            "curve": self.curve,
        }
        formats.save_tensors(
            path,
            task.spec.name,
            header,
            formats.add_key_prefix("best", best_tensors)
            | formats.add_key_prefix("learner", self.trainer_state),
        )

    @classmethod
    def load(cls, path: Path, task: Task[Any]) -> "Checkpoint":
        header, tensors = formats.load_tensors(path, task.spec.name)
        if header.get("scenario") != _hash_scenario(task.scenario):
            raise InputError(f"{path}: not a checkpoint of a run on {task.scenario.config.path}")
        best = header["best"]
        controller = task.controller_class.deserialize(
            best["controller"], formats.extract_key_prefix("best", tensors), path
        )
        trainer_state = formats.extract_key_prefix("learner", tensors)
        if isinstance(task, SupportsCheckpointMigration):
            controller, trainer_state = task.restore_checkpoint(controller, trainer_state)
        candidate = Candidate(controller, best["steps"], best[task.spec.report.cost_metric.metric])
        return cls(candidate, header["wall_s"], header["curve"], trainer_state, header["inputs"])

    def check_inputs(self, input_digests: InputDigests) -> None:
        """Raise `InputError` unless the inputs have the same content. They may have been moved."""
        if self.input_digests is None:
            return
        for digests, other_digests in (
            (input_digests, self.input_digests),
            (self.input_digests, input_digests),
        ):
            for path, digest in digests.items():
                if digest not in other_digests.values():
                    raise InputError(
                        f"{path}: it has changed since the run started; restore it to resume, or "
                        "start a new run with --init set to this run's controller"
                    )


def hash_inputs(
    config: ScenarioConfig, cases_path: str | None, cases: Sequence[Perturbation]
) -> InputDigests:
    """Hash the files of `config`, the files that they include, and `cases`."""
    included_files = find_included_files(config.get_input_files("route-files", "additional-files"))
    digests = {}
    for path in (config.path, *config.get_input_files(), *included_files):
        with path.open("rb") as stream:
            digests[str(path)] = hashlib.file_digest(stream, "sha256").hexdigest()
    if cases_path:
        encoded_cases = json.dumps([asdict(case) for case in cases], sort_keys=True)
        digests[cases_path] = hashlib.sha256(encoded_cases.encode()).hexdigest()
    return digests


def check_resumable(saved: Settings, requested: Settings, config_path: Path) -> None:
    for name, value in vars(requested).items():
        is_unchanged = value == getattr(saved, name)
        if name == "learner":
            is_unchanged = requested.get_learner_table() == saved.get_learner_table()
        if not is_unchanged and name not in _BUDGET_SETTINGS:
            raise InputError(
                f"{config_path}: the run had another {name}; "
                "resume may change only minutes and steps"
            )


def _hash_scenario(scenario: Scenario) -> str:
    states = [[state for state, _ in list_format3_phases(program)] for program in scenario.programs]
    return hashlib.sha256(repr((scenario.network.lane_ids, states)).encode()).hexdigest()
