"""The factories of the signals task."""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from functools import cache
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from rightofway.cluster.local_pool import Pool
from rightofway.engine.twin.simulator import Twin
from rightofway.errors import InputError
from rightofway.jit.records import Array
from rightofway.learn.settings import EvolutionSettings
from rightofway.scenario.loader import Scenario
from rightofway.scenario.perturbations import Perturbation
from rightofway.scenario.signal_programs.program import STATIC
from rightofway.storage import formats
from rightofway.storage.migrations import upgrade_trainer_stages
from rightofway.tasks.base.batch_env import (
    BatchEnv,
    compute_num_envs,
    get_default_num_envs,
)
from rightofway.tasks.base.controller import ExternalPolicy
from rightofway.tasks.base.learner_trainer import LearnerTrainer
from rightofway.tasks.base.loading import (
    load_initial_controller,
    load_task_from_sumo,
    read_controller,
)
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
from rightofway.tasks.base.traci_adapter import get_net_file
from rightofway.tasks.base.trainer import DEFAULT_ES, Trainer
from rightofway.tasks.signals.baselines.static_export import build_static_programs
from rightofway.tasks.signals.config import (
    ACTUATED,
    CONNECTED,
    FIXED_PLANS,
    GAP_OUT,
    PRETRAINED,
    PRETRAINED_FILE,
    TASK_SPEC,
    SignalConfig,
)
from rightofway.tasks.signals.env import SignalBatchEnv
from rightofway.tasks.signals.evaluation import create_evaluator, run_in_sumo
from rightofway.tasks.signals.policy.buffers import FEATURE_COUNT
from rightofway.tasks.signals.presets import PAPER_PRESETS
from rightofway.tasks.signals.reporting.sections import build_report_sections
from rightofway.tasks.signals.runtime.controller import (
    SignalController,
    create_learned_controller,
    get_stages_by_signal,
)
from rightofway.tasks.signals.runtime.observations import ActionStages, EnvConfig
from rightofway.tasks.signals.runtime.signal_system import SignalSystem
from rightofway.tasks.signals.runtime.supervised_loop import MonitorConfig
from rightofway.tasks.signals.runtime.traci_adapter import SignalTraciAdapter
from rightofway.tasks.signals.safety.max_wait import get_worst_wait_s
from rightofway.tasks.signals.timing.timing_plan import derive_timing_plan
from rightofway.tasks.signals.training.baseline_tuning import SignalTuner
from rightofway.tasks.signals.training.episode_sampler import EpisodeSampler
from rightofway.tasks.signals.training.es_trainer import SignalEsTrainer
from rightofway.tasks.signals.training.parallel_compilation import compile_in_parallel

_FIXED_TIME_KINDS = PLAN, *FIXED_PLANS
_DEFAULT_DECISION_S = 3.0
_VALIDATION_TRIP_COUNT = 30_000  # per validation in the twin, over all its seeds


class SignalTask(Task[SignalController]):
    spec = TASK_SPEC
    controller_class = SignalController

    def __init__(
        self, scenario: Scenario, config: SignalConfig, cases: Sequence[Perturbation] = ()
    ) -> None:
        super().__init__(scenario, config, cases)
        _check_has_signals(scenario)
        self._signals = SignalSystem(scenario.network, scenario.programs, None, config)
        self.validation_seed_count = min(
            max(_VALIDATION_TRIP_COUNT // max(len(scenario.demand.trips), 1), 2), 12
        )
        self._resumed_action_stages: ActionStages = None
        self._get_tuner = cache(lambda signal_config: SignalTuner(self.twin, signal_config))

    @classmethod
    def supports_scenario(cls, scenario: Scenario) -> bool:
        return bool(scenario.programs)

    @classmethod
    def describe_detection(cls, scenario: Scenario) -> str:
        return "The network has traffic signals." if scenario.programs else ""

    @classmethod
    def get_preset(cls, scenario: Scenario, name: str | None, algo: str) -> dict[str, Any]:
        return PAPER_PRESETS["grid" if len(scenario.programs) > 1 else "junction"] if name else {}

    @classmethod
    def with_fallback(
        cls, controller: SignalController, fallback: SignalController
    ) -> SignalController:
        if not controller.is_stage_based:
            return controller.without_fallback()
        # SUMO's actuated logic cannot run under the interlock; `gap-out` is the equivalent.
        compatible_fallback = (
            SignalController(GAP_OUT) if fallback.kind == ACTUATED else fallback.without_fallback()
        )
        return replace(controller, fallback=compatible_fallback)

    @classmethod
    def wrap_policy(cls, act: Callable[[Array, Array], Any], **options: Any) -> SignalController:
        monitor_options, options = split_options(MonitorConfig, options)
        signal_options, env_options = split_options(SignalConfig, options)
        return SignalController(
            LEARNED,
            agent=ExternalPolicy(act, EnvConfig(**env_options)),
            config=SignalConfig(**signal_options),
        ).with_monitor_config(MonitorConfig(**monitor_options))

    @classmethod
    def attach(cls, controller: SignalController, sumo: Any, **options: Any) -> SignalTraciAdapter:
        for name in options:
            raise InputError(f"{name} is not an option of attach for signals")
        net_file = get_net_file(sumo)
        if controller.kind != PLAN and not sumo.trafficlight.getIDCount():
            raise InputError(f"{net_file}: the network has no traffic signals")
        if controller.needs_tuning:
            controller = load_task_from_sumo(cls, sumo, controller).prepare_controller(controller)
        return SignalTraciAdapter(controller, sumo)

    @classmethod
    def create_env(
        cls, scenario: Scenario, engine: str, agents: int | None, vary: bool, **options: Any
    ) -> BatchEnv:
        _check_has_signals(scenario)
        option_names = [
            field.name
            for config_class in (SignalConfig, EnvConfig)
            for field in fields(config_class)
        ]
        reject_unknown_options(options, [*option_names, "reward"])
        reward, requested_signals = options.pop("reward", "delay"), options.pop("signals", None)
        if requested_signals in (None, "all"):
            names = list(SignalSystem(scenario.network, scenario.programs).rules_by_signal)
            names = names[:1] if agents and requested_signals is None else names
        else:
            names = list(
                dict.fromkeys(
                    [requested_signals] if isinstance(requested_signals, str) else requested_signals
                )
            )
        signal_options, env_options = split_options(
            SignalConfig, options | {"signals": names or None}
        )
        num_envs = compute_num_envs(agents, len(names), "signals")
        source = Twin(scenario) if engine == "twin" else scenario
        return SignalBatchEnv(
            source, EnvConfig(**env_options), SignalConfig(**signal_options), reward, num_envs, vary
        )

    @property
    def skip_reason(self) -> str | None:
        return None if self._signals.rules_by_signal else "No signal can be controlled"

    def get_warnings(self) -> list[str]:
        uncontrolled_signals = SignalSystem(
            self.scenario.network, self.scenario.programs
        ).uncontrolled_signals
        notes = [
            f"Signal {name} keeps its own program: {reason}."
            for name, reason in uncontrolled_signals.items()
        ]
        signals = self._signals
        for index, (name, rules) in zip(
            signals.controlled.tolist(), signals.rules_by_signal.items(), strict=True
        ):
            if (worst_s := get_worst_wait_s(signals.tables.rules, index)) > rules.wait_limit_s:
                notes.append(
                    f"Signal {name} cannot guarantee its longest wait of {rules.wait_limit_s:g} s: "
                    f"with a call on every stage, its minimum greens and clearances take up to "
                    f"{worst_s:.0f} s."
                )
        return notes

    def duplicates_plan(self, kind: str) -> bool:
        """`actuated` converts only the selected signals' static programs of several phases."""
        signal_ids = self.config.signal_ids
        return kind == ACTUATED and not any(
            program.kind == STATIC
            and len(program.phases) > 1
            and (signal_ids is None or program.signal in signal_ids)
            for program in self.scenario.programs
        )

    def prepare_controller(self, controller: SignalController) -> SignalController:
        if controller.needs_tuning:
            controller = self._get_tuner(controller.config).tune_baseline(controller)
        if controller.is_stage_based:
            controller.bind_network(self.scenario.network, self.scenario.programs)
        return controller

    def create_evaluator(self, controller: SignalController) -> Evaluator:
        return create_evaluator(self.twin, controller)

    def create_sumo_job(self, controller: SignalController) -> SumoJob:
        return run_in_sumo, self.scenario.network, controller

    def create_trainer(self, training_config: TrainingConfig, pool: Pool) -> Trainer:
        initial_controller = load_initial_controller(self, training_config)
        if not training_config.is_default_policy:
            return self._create_learner_trainer(
                training_config,
                initial_controller.migrate_to(self._signals) if initial_controller else None,
            )
        tuner = self._get_tuner(self.config)
        compile_in_parallel(read_controller(type(self), PRETRAINED))
        flows_veh_h = None if training_config.portable else tuner.flows_veh_h
        episode_sampler = EpisodeSampler(
            self.twin, self.config, flows_veh_h, tuner.bottlenecks, not training_config.exact_demand
        )
        if initial_controller and initial_controller.tuned_stages and not training_config.portable:
            self._check_covers_signals(initial_controller.tuned_stages, training_config.init)
        if training_config.init == RANDOM_INIT:
            initial_controller = create_learned_controller(
                np.random.default_rng(training_config.seed).normal(size=FEATURE_COUNT)
            )
        elif not initial_controller and training_config.algo:
            initial_controller = create_learned_controller(tuner.select_initial_weights())
        elif not initial_controller:
            initial_controller = read_controller(type(self), PRETRAINED)
            initial_controller = (
                tuner.select_initial_controller(initial_controller)
                if tuner.bottlenecks
                else initial_controller
            )
        initial_controller = replace(initial_controller.without_fallback(), config=self.config)
        es_reason = _get_es_reason(
            training_config, self.config, is_saturated=bool(tuner.bottlenecks)
        )
        if training_config.algo or es_reason:
            trainer = SignalEsTrainer(
                self, episode_sampler, initial_controller, training_config, pool
            )
            if not training_config.algo:
                trainer.notes.insert(
                    0,
                    f"The trainer is the evolution strategy ({DEFAULT_ES}) in place of PPO, "
                    f"because {es_reason}.",
                )
            return trainer
        # Imports JAX, which `attach` does not need.
        from rightofway.tasks.signals.training.ppo_trainer import SignalPpoTrainer

        critic = formats.extract_key_prefix(
            "critic", formats.load_tensors(PRETRAINED_FILE, self.spec.name)[1]
        )
        return SignalPpoTrainer(
            episode_sampler, initial_controller, critic, tuner.baseline_delay_s, training_config
        )

    def restore_checkpoint(
        self, best_controller: SignalController, trainer_state: dict[str, Array]
    ) -> tuple[SignalController, dict[str, Array]]:
        migrated = best_controller.migrate_to(self._signals)
        if migrated.agent:
            self._resumed_action_stages = migrated.action_stages
        elif best_controller.needs_migration:
            stages = get_stages_by_signal(self._signals)
            trainer_state = upgrade_trainer_stages(trainer_state, self.scenario.programs, stages)
        return migrated, trainer_state

    def select_fallback(self, ranked_baselines: Sequence[SignalController]) -> SignalController:
        """Return the best interlock-compatible baseline, with a fixed plan for failed detectors."""
        best_fixed_time = next(
            baseline for baseline in ranked_baselines if baseline.kind in _FIXED_TIME_KINDS
        )
        best = next(baseline for baseline in ranked_baselines if baseline.kind != ACTUATED)
        if best.kind in _FIXED_TIME_KINDS:
            return best_fixed_time
        plan = derive_timing_plan(
            self.scenario.programs, self._signals.rules_by_signal, self.scenario.config.begin_s
        )
        return best.with_timing_plan(best_fixed_time.timing_plan or plan)

    def get_detector_lanes(self, controller: SignalController) -> list[int]:
        if not controller.is_stage_based:
            raise InputError(
                f"{controller.kind} is run by SUMO itself, and has no fallback to be compared with"
            )
        signals, _ = controller.bind_network(self.scenario.network, self.scenario.programs)
        return signals.approach_lanes.tolist()

    def resolve_fallback(self, controller: SignalController) -> SignalController | None:
        return controller.get_fallback_for(self._signals)

    def build_report_sections(self, trajectories: TrajectoriesByController) -> ReportSections:
        return build_report_sections(self.scenario, get_first_trajectories(trajectories))

    def build_fixed_plan(
        self, ranked_baselines: Sequence[SignalController]
    ) -> tuple[str, list[Element]] | None:
        best = next(
            (baseline for baseline in ranked_baselines if baseline.kind in FIXED_PLANS), None
        )
        if not (best and best.timing_plan):
            return None
        return best.kind, build_static_programs(self.scenario, self._signals, best.timing_plan)

    def _check_covers_signals(self, tuned_stages: dict[str, list[str]], init_path: str) -> None:
        if tuned_stages.keys() < self._signals.rules_by_signal.keys():
            raise InputError(
                f"init is {init_path}, which was trained for only {', '.join(tuned_stages)}. "
                "Give those as --signals, or train with --portable"
            )

    def _create_learner_trainer(
        self, training_config: TrainingConfig, initial_controller: SignalController | None
    ) -> Trainer:
        agent = initial_controller.agent if initial_controller else None
        env_config = EnvConfig(
            observation=training_config.observation
            or ("levels" if training_config.algo == "q" else "stages"),
            decision_s=_DEFAULT_DECISION_S
            if training_config.decision_s is None
            else training_config.decision_s,
            wait_for_green=training_config.wait_for_green,
        )
        env_config = agent.env_config if agent else env_config
        action_stages = (
            initial_controller.action_stages if initial_controller else self._resumed_action_stages
        )
        env = SignalBatchEnv(
            self.scenario if training_config.engine == "sumo" else self.twin,
            env_config,
            self.config,
            training_config.reward or "delay",
            get_default_num_envs(
                training_config, len(self.config.signal_ids or self.scenario.programs)
            ),
            not training_config.exact_demand,
            action_stages,
        )
        return LearnerTrainer(
            env,
            training_config,
            agent and agent.act,
            lambda policy: SignalController(
                LEARNED,
                {},
                {"action_stages": action_stages},
                ExternalPolicy(policy, env_config),
                self.config,
            ),
        )


def _get_es_reason(
    training_config: TrainingConfig, signal_config: SignalConfig, is_saturated: bool
) -> str | None:
    """Return why the evolution strategy must replace the default PPO, or None."""
    if training_config.engine == "sumo":
        return "engine is 'sumo', and PPO's rollouts run only in the twin"
    if signal_config.sensing == CONNECTED:
        return "sensing is 'connected', under which PPO is unstable"
    if is_saturated:
        return "the network is saturated, and PPO's local reward misses the delay of a bottleneck"
    names = training_config.es_only_settings
    if names and training_config.get_learner_settings() != EvolutionSettings():
        return f"learner.{names[0]} is set, which only the evolution strategy has"
    return None


def _check_has_signals(scenario: Scenario) -> None:
    if not scenario.programs:
        net_file = scenario.config.get_input_files("net-file")[0].name
        raise InputError(f"{scenario.config.path}: its network {net_file} has no traffic signals")
