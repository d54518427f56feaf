"""The driving task."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import fields, replace
from functools import cached_property, partial
from typing import Any

from rightofway.cluster.local_pool import Pool
from rightofway.errors import InputError
from rightofway.jit.records import Array
from rightofway.scenario.loader import Scenario
from rightofway.scenario.perturbations import Perturbation
from rightofway.tasks.base.batch_env import BatchEnv, get_default_num_envs
from rightofway.tasks.base.controller import ExternalPolicy
from rightofway.tasks.base.learner_trainer import LearnerTrainer
from rightofway.tasks.base.loading import load_initial_controller, load_task_from_sumo
from rightofway.tasks.base.report_sections import ReportSections, TrajectoriesByController
from rightofway.tasks.base.task import EpisodeResult, Evaluator, SumoJob, Task
from rightofway.tasks.base.task_spec import (
    LEARNED,
    PLAN,
    TrainingConfig,
    check_one_of,
    reject_unknown_settings,
    split_options,
)
from rightofway.tasks.base.trainer import Trainer
from rightofway.tasks.base.tuning import load_or_compute
from rightofway.tasks.driving import evaluation, presets
from rightofway.tasks.driving.baseline_tuning import tune_driver_params
from rightofway.tasks.driving.config import RULE_BASED, TASK_SPEC, DrivingConfig, apply_options
from rightofway.tasks.driving.env import DrivingBatchEnv
from rightofway.tasks.driving.report_sections import build_report_sections
from rightofway.tasks.driving.runtime.baselines import (
    DRIVER_PARAMS_SCHEMA,
    DriverParams,
    derive_expert_params,
)
from rightofway.tasks.driving.runtime.control_loop import DrivingController
from rightofway.tasks.driving.runtime.env_config import IMAGE, VECTOR, EnvConfig
from rightofway.tasks.driving.simulation.backend import DrivingBackend
from rightofway.tasks.driving.simulation.carla_sim import CarlaDrivingBackend, connect_to_carla
from rightofway.tasks.driving.simulation.rewards import REWARD_TERMS
from rightofway.tasks.driving.simulation.scene import STEP_S
from rightofway.tasks.driving.simulation.step import DrivingStepOptions
from rightofway.tasks.driving.simulation.sumo_pool import SumoPoolBackend
from rightofway.tasks.driving.simulation.twin_batch import InitialStateCache, TwinDrivingBackend
from rightofway.tasks.driving.traci_adapter import DrivingTraciAdapter

_MAX_EGOS, _MAX_PIXELS = 256, 1_000_000  # in one evaluation batch
_VALIDATION_PIXELS = 700_000  # summed over one frame of each validation trip
_TUNING_BATCHES = 3  # times `trips`: the trips in one tuning trial
_PAPER_ENV_OPTIONS = "observation", "controls", "reward", "no_brake_guard"


class DrivingTask(Task[DrivingController]):
    spec = TASK_SPEC
    controller_class = DrivingController

    def __init__(
        self, scenario: Scenario, config: DrivingConfig, cases: Sequence[Perturbation] = ()
    ) -> None:
        super().__init__(self.prepare_scenario(scenario), config, cases)
        if config.host or config.port:  # fail before any slow set-up
            connect_to_carla(config)
        self.driving_map = evaluation.create_driving_map(
            scenario.config, scenario.network, scenario.programs, config
        )

    @classmethod
    def prepare_scenario(cls, scenario: Scenario) -> Scenario:
        return scenario if scenario.step_s == STEP_S else replace(scenario, step_s=STEP_S)

    @classmethod
    def get_preset(cls, scenario: Scenario, name: str | None, algo: str) -> dict[str, Any]:
        return presets.get_preset_settings(name, algo)

    @classmethod
    def with_fallback(
        cls, controller: DrivingController, fallback: DrivingController
    ) -> DrivingController:
        """Add `fallback`. The plan has no siren, so the rule-based driver replaces it."""
        selected = (
            DrivingController(RULE_BASED) if fallback.kind == PLAN else fallback.without_fallback()
        )
        return replace(controller, fallback=selected) if controller.agent else controller

    @classmethod
    def wrap_policy(cls, act: Callable[[Array, Array], Any], **options: Any) -> DrivingController:
        timeout_s = options.pop("deadline_s", 1.0)
        config, env_config, _ = _read_options(options)
        return DrivingController(
            LEARNED, agent=ExternalPolicy(act, env_config, timeout_s), config=config
        )

    @classmethod
    def attach(
        cls, controller: DrivingController, sumo: Any, **options: Any
    ) -> DrivingTraciAdapter:
        seed = options.pop("seed", 0)
        if controller.kind == RULE_BASED and not controller.metadata:
            controller = load_task_from_sumo(cls, sumo, controller).prepare_controller(controller)
        return DrivingTraciAdapter(
            replace(controller, config=apply_options(controller.config, options)), sumo, seed
        )

    @classmethod
    def create_env(
        cls, scenario: Scenario, engine: str, agents: int | None, vary: bool, **options: Any
    ) -> BatchEnv:
        """`vary` has no effect, since every episode already has different traffic."""
        config, env_config, reward = _read_options(options)
        _check_signals(engine, config)
        return cls(scenario, config).create_batch_env(
            engine, env_config, reward, DriverParams(), agents or 1
        )

    def get_warnings(self) -> list[str]:
        has_pedestrians = len(self.scenario.demand.walks) > 0
        controls_signals = self.config.pre_emption or bool(self.config.signal_controller)
        return [
            *["The driver neither sees nor can hit people on foot."] * has_pedestrians,
            *["Outside SUMO, the signals keep their own programs."] * controls_signals,
        ]

    def prepare_controller(self, controller: DrivingController) -> DrivingController:
        """Tune a rule-based driver that has no parameters. The CARLA address is never stored."""
        controller = replace(controller, config=replace(controller.config, host=None, port=None))
        env_config = controller.env_config
        supports_spaces = getattr(
            controller.agent and controller.agent.act, "supports_spaces", None
        )
        if supports_spaces and not supports_spaces(env_config.spaces):
            raise InputError(f"{controller.source}: its policy does not fit its {env_config}")
        if controller.kind == RULE_BASED and not controller.metadata:
            return replace(controller, metadata=DRIVER_PARAMS_SCHEMA.encode(self.driver_params))
        return controller

    def select_fallback(self, ranked_baselines: Sequence[DrivingController]) -> DrivingController:
        return next(
            (baseline for baseline in ranked_baselines if baseline.kind == RULE_BASED),
            ranked_baselines[0],
        )

    def create_evaluator(self, controller: DrivingController) -> Evaluator:
        def evaluate_seeds(
            seeds: list[int], perturbation: Perturbation | None
        ) -> list[EpisodeResult]:
            pixels = controller.env_config.image_px**2 * (
                controller.env_config.observation == IMAGE
            )
            num_envs = min(
                len(seeds) * controller.config.trips, _MAX_EGOS, _MAX_PIXELS // (pixels + 1)
            )
            return evaluation.run_trips(
                self.create_backend("twin", controller.step_options, num_envs), controller, seeds
            )

        return evaluate_seeds

    def run_on_engine(
        self, engine: str, controller: DrivingController, seeds: list[int]
    ) -> list[EpisodeResult]:
        _check_signals(engine, controller.config)
        if engine == "twin":
            return self.create_evaluator(controller)(seeds, None)
        with closing(self.create_backend(engine, controller.step_options, 1)) as backend:
            return evaluation.run_trips(backend, controller, seeds)

    def create_sumo_job(self, controller: DrivingController) -> SumoJob:
        return evaluation.run_in_sumo, self.scenario.network, self.scenario.programs, controller

    def create_trainer(self, training_config: TrainingConfig, pool: Pool) -> Trainer:
        if (
            training_config.decision_s not in (None, STEP_S)
            or training_config.wait_for_green
            or self.cases
        ):
            raise InputError("decision_s, wait_for_green and cases are not for the driving task")
        initial_controller = load_initial_controller(self, training_config)
        config = replace(self.config, host=None, port=None)
        env_config = EnvConfig(
            training_config.observation or VECTOR, config.controls, config.image_px
        )
        env_config = initial_controller.env_config if initial_controller else env_config
        params = (
            DRIVER_PARAMS_SCHEMA.decode(initial_controller.metadata)
            if initial_controller
            else self.driver_params
        )
        reward = training_config.reward or "default"
        num_envs = get_default_num_envs(training_config, 1)
        num_envs = {"twin": num_envs, "sumo": min(num_envs, pool.worker_count), "carla": 1}[
            training_config.engine
        ]
        expert_params = (
            derive_expert_params(params, env_config.observation == IMAGE)
            if config.imitation_share
            else params
        )
        if env_config.observation == IMAGE:  # a full validation would take minutes
            self.validation_seed_count = max(
                _VALIDATION_PIXELS // (env_config.image_px**2 * config.trips), 1
            )
            self.validation_seed_count = min(
                self.validation_seed_count, self.spec.selection.validation_seed_count
            )
        batch_env = self.create_batch_env(
            training_config.engine, env_config, reward, expert_params, num_envs
        )
        return LearnerTrainer(
            batch_env,
            training_config,
            initial_controller and initial_controller.agent and initial_controller.agent.act,
            lambda policy: DrivingController(
                LEARNED,
                {},
                DRIVER_PARAMS_SCHEMA.encode(params),
                ExternalPolicy(policy, env_config),
                config,
            ),
            config.imitation_share * (not initial_controller),
        )

    def build_report_sections(
        self, trajectories_by_controller: TrajectoriesByController
    ) -> ReportSections:
        return build_report_sections(self.scenario.network, trajectories_by_controller)

    def create_batch_env(
        self, engine: str, env_config: EnvConfig, reward: str, params: DriverParams, num_envs: int
    ) -> DrivingBatchEnv:
        check_one_of("reward", reward, REWARD_TERMS)
        step_options = DrivingStepOptions(
            params,
            is_guided=env_config.is_guided,
            needs_rule_based_plan=env_config.is_guided or self.config.imitation_share > 0,
            has_safety_shield=not self.config.no_brake_guard,
            uses_paper_rewards=reward == "paper",
        )
        return DrivingBatchEnv(
            partial(self.create_backend, engine, step_options, num_envs),
            env_config,
            num_envs,
            engine,
        )

    def create_backend(
        self, engine: str, step_options: DrivingStepOptions, num_envs: int
    ) -> DrivingBackend:
        if engine == "twin":
            return TwinDrivingBackend(
                self.driving_map, step_options, self._initial_states, num_envs
            )
        if engine == "sumo":
            return SumoPoolBackend(self.driving_map, step_options, self.scenario.config, num_envs)
        return CarlaDrivingBackend(
            self.driving_map, step_options, round(self._initial_states.mean_vehicle_count)
        )

    @cached_property
    def driver_params(self) -> DriverParams:
        """The rule-based driver's parameters, tuned for this scenario."""
        config = replace(self.config, trips=min(self.config.trips * _TUNING_BATCHES, _MAX_EGOS))
        controller = DrivingController(RULE_BASED, config=config)
        backend = self.create_backend("twin", controller.step_options, config.trips)

        def compute_cost(params: DriverParams, seed: int) -> float:
            backend.step_options = backend.step_options._replace(driver_params=params)
            return evaluation.run_trips(backend, controller, [seed])[0].metrics[
                evaluation.COST_METRIC
            ]

        key = config.trips, config.shortest_trip_m, config.origin, config.target
        return DriverParams(
            *load_or_compute(
                self.scenario, self.spec.name, key, partial(tune_driver_params, compute_cost)
            )
        )

    @cached_property
    def _initial_states(self) -> InitialStateCache:
        return InitialStateCache(self.twin)


def _check_signals(engine: str, config: DrivingConfig) -> None:
    if engine != "sumo" and (config.pre_emption or config.signal_controller):
        raise InputError(f"pre_emption and signal_controller are for sumo, not for {engine}")


def _read_options(options: dict[str, Any]) -> tuple[DrivingConfig, EnvConfig, str]:
    """Split an environment's options into its config, its `EnvConfig` and its reward name."""
    known_names = [
        "observation",
        "reward",
        "preset",
        *(field.name for field in fields(DrivingConfig)),
    ]
    reject_unknown_settings(options, known_names, " of this environment")
    check_one_of("preset", preset := options.get("preset"), (None, "paper"))
    if preset:
        paper = presets.get_preset_settings(preset, "")
        options = {name: paper[name] for name in _PAPER_ENV_OPTIONS} | options
    config = DrivingConfig(**split_options(DrivingConfig, options)[0])
    env_config = EnvConfig(options.get("observation", VECTOR), config.controls, config.image_px)
    return config, env_config, options.get("reward", "default")
