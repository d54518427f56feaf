"""The vehicles task."""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from rightofway.cluster.local_pool import Pool
from rightofway.errors import InputError
from rightofway.jit.records import Array
from rightofway.scenario.loader import Scenario
from rightofway.scenario.perturbations import Perturbation
from rightofway.tasks.base.batch_env import (
    BatchEnv,
    compute_num_envs,
    get_default_num_envs,
)
from rightofway.tasks.base.controller import ExternalPolicy
from rightofway.tasks.base.learner_trainer import LearnerTrainer
from rightofway.tasks.base.loading import load_initial_controller, load_task_from_sumo
from rightofway.tasks.base.report_sections import (
    ReportSections,
    TrajectoriesByController,
    get_first_trajectories,
)
from rightofway.tasks.base.task import Evaluator, SumoJob, Task
from rightofway.tasks.base.task_spec import (
    LEARNED,
    PLAN,
    RANDOM_INIT,
    TrainingConfig,
    reject_unknown_options,
    split_options,
)
from rightofway.tasks.base.trainer import Trainer
from rightofway.tasks.base.tuning import (
    FIRST_TUNING_SEED,
    ParameterValues,
    Tuner,
    load_or_compute,
)
from rightofway.tasks.vehicles import tabular
from rightofway.tasks.vehicles.config import (
    FOLLOWER_STOPPER,
    GREEDY,
    PI_SATURATION,
    TASK_SPEC,
    FleetConfig,
)
from rightofway.tasks.vehicles.controller import DEFAULT_BASELINE_PARAMS, FleetController
from rightofway.tasks.vehicles.env import FleetBatchEnv, estimate_slot_count
from rightofway.tasks.vehicles.es_trainer import ES_DEFAULTS, FleetEsTrainer
from rightofway.tasks.vehicles.evaluation import create_evaluator, run_in_sumo
from rightofway.tasks.vehicles.fleet_selection import FleetSelector
from rightofway.tasks.vehicles.observations import EnvConfig
from rightofway.tasks.vehicles.policy import WEIGHT_SCALES, list_initial_weights
from rightofway.tasks.vehicles.report_sections import build_report_sections
from rightofway.tasks.vehicles.traci_adapter import FleetTraciAdapter

_PAPER_SETTINGS = {
    "init": RANDOM_INIT,
    "no_fallback": True,
    "exact_demand": True,
    "reward": "speed",
}
_PAPER_NETWORK = {"network": "mlp", "hidden": [36] * 3, "discount": 0.9, "learning_rate": 0.001}
_PAPER_REPLAY = {"batch": 128, "return_steps": 1, "updates_per_step": 1 / 60, "anneal": 0}
_SMALL_RUN_VEH_STEPS = 250_000  # on a larger scenario, tuning tries fewer candidates


class FleetTask(Task[FleetController]):
    spec = TASK_SPEC
    controller_class = FleetController

    def __init__(
        self, scenario: Scenario, fleet_config: FleetConfig, cases: Sequence[Perturbation] = ()
    ) -> None:
        super().__init__(scenario, fleet_config, cases)
        self.selector = self._create_selector(fleet_config)
        self.selector.check_type(scenario.demand.type_ids, scenario.config.path)

    @classmethod
    def supports_scenario(cls, scenario: Scenario) -> bool:
        """Return whether the network has no crossing or merging links."""
        return not len(scenario.network.foes)

    @classmethod
    def describe_detection(cls, scenario: Scenario) -> str:
        return "The network has no crossing or merging roads." * cls.supports_scenario(scenario)

    @classmethod
    def get_preset(cls, scenario: Scenario, name: str | None, algo: str) -> dict[str, Any]:
        if algo == "q":
            return (
                _PAPER_SETTINGS | {"observation": "levels"} if name else {}
            ) | tabular.TABULAR_DEFAULTS
        if not name:
            return {"learner": ES_DEFAULTS if algo in ("", "es") else {"network": "mlp"}}
        replay = _PAPER_REPLAY if algo in ("", "dqn", "ddqn") else {}
        overrides = {"algo": "ddqn", "observation": "paper", "learner": _PAPER_NETWORK | replay}
        return _PAPER_SETTINGS | overrides

    @classmethod
    def wrap_policy(cls, act: Callable[[Array, Array], Any], **options: Any) -> FleetController:
        timeout_s = options.pop("deadline_s", ExternalPolicy.timeout_s)
        fleet_config, env_config = _parse_options(options)
        return FleetController(
            LEARNED, agent=ExternalPolicy(act, env_config, timeout_s), config=fleet_config
        )

    @classmethod
    def attach(cls, controller: FleetController, sumo: Any, **options: Any) -> FleetTraciAdapter:
        reject_unknown_options(options, [field.name for field in fields(FleetConfig)])
        controller = replace(controller, config=replace(controller.config, **options))
        if controller.needs_tuning:
            controller = load_task_from_sumo(cls, sumo, controller).prepare_controller(controller)
        return FleetTraciAdapter(controller, sumo)

    @classmethod
    def create_env(
        cls, scenario: Scenario, engine: str, agents: int | None, vary: bool, **options: Any
    ) -> BatchEnv:
        fleet_config, env_config = _parse_options(
            {"episode_s": scenario.config.end_s - scenario.config.begin_s} | options
        )
        task = cls(scenario, fleet_config)
        selector = task.selector
        if agents and fleet_config.share is None:  # one controlled vehicle in each simulation
            member_count = replace(selector, share=1.0).mark_controlled_vehicles(
                task.twin.create_state(0), scenario.demand.type_ids
            )
            if not member_count:
                raise InputError(
                    f"{scenario.config.path}: no vehicle that may be controlled departs"
                )
            selector, slot_count = replace(selector, share=1 / member_count), 1
        else:
            slot_count = estimate_slot_count(task.twin, selector)
        num_envs = compute_num_envs(agents, slot_count, "vehicles")
        return FleetBatchEnv(task.twin, engine, selector, env_config, slot_count, num_envs, vary)

    @property
    def skip_reason(self) -> str | None:
        member_count = self.selector.mark_controlled_vehicles(
            self.twin.create_state(0), self.scenario.demand.type_ids
        )
        return (
            None
            if member_count
            else f"A share of {self.selector.share:g} leaves no vehicle to control"
        )

    def prepare_controller(self, controller: FleetController) -> FleetController:
        return controller.tune_baseline(
            lambda kind: FleetController(kind, metadata={"law": self._load_baseline_params(kind)})
        )

    def create_evaluator(self, controller: FleetController) -> Evaluator:
        return create_evaluator(self.twin, self._create_selector(controller.config), controller)

    def create_sumo_job(self, controller: FleetController) -> SumoJob:
        return (
            run_in_sumo,
            self.scenario.network,
            self._create_selector(controller.config),
            controller,
        )

    def create_trainer(self, training_config: TrainingConfig, pool: Pool) -> Trainer:
        initial_controller = load_initial_controller(self, training_config)
        if not training_config.is_default_policy:
            return self._create_agent_trainer(
                training_config, initial_controller.agent if initial_controller else None
            )
        if initial_controller:
            weights = initial_controller.parameters["weights"]
        elif training_config.init == RANDOM_INIT:
            weights = np.random.default_rng(training_config.seed).normal(0, WEIGHT_SCALES)
        else:
            weights = Tuner(self._compute_weight_costs).select_best(list_initial_weights())
        return FleetEsTrainer(self, self.selector, weights, training_config, pool)

    def build_report_sections(self, trajectories: TrajectoriesByController) -> ReportSections:
        return build_report_sections(
            self.scenario.network, self.selector.lane_m, get_first_trajectories(trajectories)
        )

    def _create_selector(self, fleet_config: FleetConfig) -> FleetSelector:
        scenario, config = self.scenario, self.scenario.config
        selector = FleetSelector.from_config(
            fleet_config, scenario.network, scenario.additionals, config.path
        )
        is_all_warm_up = selector.warm_up_s >= config.end_s - config.begin_s
        return replace(selector, warm_up_s=0.0) if is_all_warm_up else selector

    def _compute_weight_costs(self, weights: Array, seeds: list[int]) -> list[float]:
        return self._compute_paces(FleetController(LEARNED, {"weights": weights}), seeds)

    def _compute_paces(self, controller: FleetController, seeds: list[int]) -> list[float]:
        return [
            result.metrics[self.spec.objective]
            for result in create_evaluator(self.twin, self.selector, controller)(seeds, None)
        ]

    def _create_agent_trainer(
        self, training_config: TrainingConfig, initial_agent: ExternalPolicy | None
    ) -> Trainer:
        config, observation = self.scenario.config, training_config.observation
        is_discrete = training_config.algo in ("q", "dqn", "ddqn") or observation == "paper"
        env_config = EnvConfig(
            observation=observation or ("levels" if training_config.algo == "q" else "lanes"),
            actions="paper" if is_discrete else "continuous",
            reward=training_config.reward or EnvConfig.reward,
            decision_s=EnvConfig.decision_s
            if training_config.decision_s is None
            else training_config.decision_s,
            episode_s=config.end_s - config.begin_s,
        )
        env_config = initial_agent.env_config if initial_agent else env_config
        slot_count = estimate_slot_count(self.twin, self.selector)
        num_envs = get_default_num_envs(training_config, slot_count)
        env = FleetBatchEnv(
            self.twin,
            training_config.engine,
            self.selector,
            env_config,
            slot_count,
            num_envs,
            False,
        )

        def build_controller(policy: Any) -> FleetController:
            agent = ExternalPolicy(policy, replace(env_config, exploration=env.exploration))
            return FleetController(LEARNED, agent=agent, config=self.config)

        initial_policy = initial_agent.act if initial_agent else None
        if not initial_agent and training_config.algo == "q" and env_config.spaces.levels:
            initial_policy = tabular.create_initial_q_table(
                env_config, training_config, self._compute_human_metrics()["speed_m_s"]
            )
        return LearnerTrainer(env, training_config, initial_policy, build_controller)

    def _compute_human_metrics(self) -> dict[str, float]:
        return self.create_evaluator(FleetController(PLAN))([FIRST_TUNING_SEED], None)[0].metrics

    def _load_baseline_params(self, kind: str) -> ParameterValues:
        return load_or_compute(
            self.scenario,
            self.spec.name,
            (kind, self.selector),
            lambda: self._tune_baseline_params(kind),
        )

    def _tune_baseline_params(self, kind: str) -> ParameterValues:
        """Tune the baseline `kind`. The others reuse greedy's tuned lane-change parameters."""
        human_metrics = self._compute_human_metrics()
        speed = human_metrics["speed_m_s"]
        vehicle_steps = human_metrics["time_spent_veh_h"] * 3600 / self.scenario.step_s
        ranges = {
            GREEDY: {"gain_m_s": (0.1, 4.0), "keep_right_m_s": (0.0, 4.0)},
            FOLLOWER_STOPPER: {"cruise_m_s": (0.9 * speed, 1.7 * speed)},
            PI_SATURATION: {
                "catch_m_s": (0.2, 0.4 * speed + 1),
                "far_m": (8.0, 40.0),
                "memory_s": (5.0, 60.0),
            },
        }[kind]
        tuner = Tuner[ParameterValues](
            lambda baseline_params, seeds: self._compute_paces(
                FleetController(kind, metadata={"law": baseline_params}), seeds
            )
        )
        return tuner.run_successive_halving(
            DEFAULT_BASELINE_PARAMS if kind == GREEDY else self._load_baseline_params(GREEDY),
            ranges,
            int(np.clip(32 * _SMALL_RUN_VEH_STEPS / max(vehicle_steps, 1), 4, 32)),
            seed_count=2,
        )


def _parse_options(options: dict[str, Any]) -> tuple[FleetConfig, EnvConfig]:
    reject_unknown_options(
        options,
        [field.name for config_class in (FleetConfig, EnvConfig) for field in fields(config_class)],
    )
    fleet_options, env_options = split_options(FleetConfig, options)
    return FleetConfig(**fleet_options), EnvConfig(**env_options)
