"""The ramp metering task."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from rightofway.cluster.local_pool import Pool
from rightofway.engine.twin.simulator import Twin
from rightofway.errors import InputError
from rightofway.jit.records import Array
from rightofway.scenario.config import read_config
from rightofway.scenario.loader import Scenario, compile_scenario
from rightofway.scenario.metering import get_metered_copy
from rightofway.scenario.motorways import describe_other_signals, find_motorways
from rightofway.scenario.perturbations import Perturbation
from rightofway.tasks.base.batch_env import (
    BatchEnv,
    compute_num_envs,
    get_default_num_envs,
)
from rightofway.tasks.base.controller import ExternalPolicy
from rightofway.tasks.base.learner_trainer import LearnerTrainer
from rightofway.tasks.base.loading import load_initial_controller
from rightofway.tasks.base.report_sections import (
    ReportSections,
    TrajectoriesByController,
    get_first_trajectories,
)
from rightofway.tasks.base.task import Evaluator, SumoJob, Task
from rightofway.tasks.base.task_spec import (
    LEARNED,
    RANDOM_INIT,
    TrainingConfig,
    reject_unknown_options,
    split_options,
)
from rightofway.tasks.base.trainer import Trainer
from rightofway.tasks.ramps.config import CENTRAL, INDEPENDENT, TASK_SPEC, RampConfig
from rightofway.tasks.ramps.env import RampBatchEnv
from rightofway.tasks.ramps.evaluation import create_evaluator, run_in_sumo
from rightofway.tasks.ramps.report_sections import build_report_sections
from rightofway.tasks.ramps.runtime.controller import RampController
from rightofway.tasks.ramps.runtime.meter_system import MeterSystem
from rightofway.tasks.ramps.runtime.observations import EnvConfig, ObservationBuilder
from rightofway.tasks.ramps.runtime.policy import create_initial_weights
from rightofway.tasks.ramps.traci_adapter import RampTraciAdapter
from rightofway.tasks.ramps.training.baseline_tuning import RampTuner
from rightofway.tasks.ramps.training.es_trainer import ES_DEFAULTS, RampEsTrainer

_PAPER_PRESET = {
    "algo": "q",
    "init": RANDOM_INIT,
    "no_fallback": True,
    "decision_s": 300,
    "coordination": INDEPENDENT,
    "reward": "total",
    "worlds": 8,
    "learner": {"discount": 0.8, "learning_rate": 0.05},
}


class RampTask(Task[RampController]):
    spec = TASK_SPEC
    controller_class = RampController

    def __init__(
        self, scenario: Scenario, config: RampConfig, cases: Sequence[Perturbation] = ()
    ) -> None:
        super().__init__(scenario, config, cases)
        try:
            self.meters = MeterSystem(
                scenario.network, scenario.programs, config, scenario.additionals
            )
        except InputError as error:
            raise InputError(f"{scenario.config.get_input_files('net-file')[0]}: {error}") from None

    @classmethod
    def supports_scenario(cls, scenario: Scenario) -> bool:
        """Return whether the scenario has on-ramps, and no signals other than their meters."""
        ramps = find_motorways(scenario.network, scenario.programs).ramps
        return bool(ramps) and {program.signal for program in scenario.programs} <= {
            ramp.meter for ramp in ramps
        }

    @classmethod
    def describe_detection(cls, scenario: Scenario) -> str:
        motorways = find_motorways(scenario.network, scenario.programs)
        if not (motorways.ramps or motorways.rejected_signals):
            return ""
        if not (signal_notes := describe_other_signals(motorways, scenario.programs)):
            return "The network has on-ramps, and no signals other than their meters."
        advice = "To meter its on-ramps instead, give --task ramps." if motorways.ramps else ""
        return " ".join([*signal_notes, advice]).strip()

    @classmethod
    def prepare_scenario(cls, scenario: Scenario) -> Scenario:
        ramps, config = find_motorways(scenario.network, scenario.programs).ramps, scenario.config
        if not ramps or any(ramp.meter for ramp in ramps):
            return scenario
        metered_config = read_config(
            get_metered_copy(config), config.end_s - config.begin_s, config.scale
        )
        return compile_scenario(replace(metered_config, original=config.path))

    @classmethod
    def get_preset(cls, scenario: Scenario, name: str | None, algo: str) -> dict[str, Any]:
        if name:
            return (
                _PAPER_PRESET
                if algo in ("", "q")
                else _PAPER_PRESET | {"learner": {"network": "mlp"}}
            )
        return {
            "learner": {"": ES_DEFAULTS, "es": ES_DEFAULTS, "q": {}}.get(algo, {"network": "mlp"})
        }

    @classmethod
    def wrap_policy(cls, act: Callable[[Array, Array], Any], **options: Any) -> RampController:
        timeout_s = options.pop("deadline_s", ExternalPolicy.timeout_s)
        config, env_config = _parse_options(options, is_gymnasium=True)
        return RampController(
            LEARNED, agent=ExternalPolicy(act, env_config, timeout_s), config=config
        )

    @classmethod
    def attach(cls, controller: RampController, sumo: Any, **options: Any) -> RampTraciAdapter:
        reject_unknown_options(options, ["learn", *(field.name for field in fields(RampConfig))])
        changes, options = split_options(RampConfig, options)
        controller = replace(controller, config=replace(controller.config, **changes))
        return RampTraciAdapter(controller, sumo, cls, **options)

    @classmethod
    def create_env(
        cls, scenario: Scenario, engine: str, agents: int | None, vary: bool, **options: Any
    ) -> BatchEnv:
        config, env_config = _parse_options(options, is_gymnasium=agents is not None)
        meters = cls(scenario, config).meters
        observation_builder = ObservationBuilder(meters, env_config)
        num_envs = compute_num_envs(agents, len(observation_builder.names), "meters")
        return RampBatchEnv(
            Twin(scenario) if engine == "twin" else scenario,
            meters,
            observation_builder,
            num_envs,
            vary,
        )

    def get_warnings(self) -> list[str]:
        config = self.scenario.config
        notes = [f"The on-ramp {edge} has no meter." for edge in self.meters.unmetered]
        if config.original:
            notes.append(
                "The network has no meters, so a copy with meters is run. `rightofway build "
                f"meters {shlex.quote(str(config.original))} --out metered` writes it, for use "
                "with the controller."
            )
        return [*notes, *self.meters.signal_notes]

    def prepare_controller(self, controller: RampController) -> RampController:
        controller = controller.tune_baseline(lambda kind: self._tuner.tune_baseline(kind))
        controller.build_params(self._get_meters(controller))
        return controller

    def create_evaluator(self, controller: RampController) -> Evaluator:
        return create_evaluator(self.twin, self._get_meters(controller), controller)

    def create_sumo_job(self, controller: RampController) -> SumoJob:
        return run_in_sumo, self.scenario.network, controller

    def create_trainer(self, training_config: TrainingConfig, pool: Pool) -> Trainer:
        start = load_initial_controller(self, training_config)
        if training_config.is_default_policy:
            weights = create_initial_weights()
            if training_config.init == RANDOM_INIT:
                weights = np.random.default_rng(training_config.seed).normal(0, 0.3, weights.shape)
            start = start or RampController(LEARNED, {"weights": weights})
            return RampEsTrainer(self, self.meters, start, training_config, pool)
        if self.config.speed_limits:
            raise InputError("speed_limits is set, but only es with its default policy sets them")
        is_joint = self.config.coordination == CENTRAL and training_config.learner_name in (
            "ppo",
            "sac",
            "es",
        )
        env_config = EnvConfig(
            observation=training_config.observation
            or ("levels" if training_config.algo == "q" else "features"),
            actions="continuous" if is_joint else "levels",
            decision_s=EnvConfig.decision_s
            if training_config.decision_s is None
            else training_config.decision_s,
            reward=training_config.reward or EnvConfig.reward,
        )
        env_config = start.agent.env_config if start and start.agent else env_config
        observation_builder = ObservationBuilder(self.meters, env_config)
        source = self.scenario if training_config.engine == "sumo" else self.twin
        num_envs = get_default_num_envs(training_config, len(self.meters.names))
        return LearnerTrainer(
            RampBatchEnv(
                source, self.meters, observation_builder, num_envs, not training_config.exact_demand
            ),
            training_config,
            start.agent.act if start and start.agent else None,
            lambda policy: RampController(
                LEARNED, agent=ExternalPolicy(policy, env_config), config=self.config
            ),
        )

    def resolve_fallback(self, controller: RampController) -> RampController | None:
        return controller.get_fallback_for(self.meters)

    def get_detector_lanes(self, controller: RampController) -> list[int]:
        """Return the lanes at the meters, and the mainline lanes just before each merge."""
        tables = self.meters.tables
        return [*tables.heads["lane"].tolist(), *tables.signs.tolist()]

    def build_report_sections(self, trajectories: TrajectoriesByController) -> ReportSections:
        return build_report_sections(self.meters, get_first_trajectories(trajectories))

    def _get_meters(self, controller: RampController) -> MeterSystem:
        has_same_config = controller.config == self.config
        return self.meters if has_same_config else RampTask(self.scenario, controller.config).meters

    @cached_property
    def _tuner(self) -> RampTuner:
        return RampTuner(self.twin, self.meters)


def _parse_options(options: dict[str, Any], is_gymnasium: bool) -> tuple[RampConfig, EnvConfig]:
    """Split `options`. Gymnasium has one agent, so it defaults to central, continuous control."""
    reject_unknown_options(
        options,
        [field.name for config_class in (RampConfig, EnvConfig) for field in fields(config_class)],
    )
    defaults = {"coordination": CENTRAL} if is_gymnasium else {}
    config_options, env_options = split_options(RampConfig, defaults | options)
    defaults = {"actions": "continuous"} if config_options.get("coordination") == CENTRAL else {}
    return RampConfig(**config_options), EnvConfig(**defaults | env_options)
