"""The signal controller: a baseline, the default policy's parameters, or an agent."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from rightofway.assurance.watchdog import wrap_with_checks
from rightofway.engine.base import Engine
from rightofway.errors import InputError
from rightofway.jit.records import Array
from rightofway.scenario.additionals import Additionals
from rightofway.scenario.network import Network
from rightofway.scenario.signal_programs.program import Program
from rightofway.storage import formats
from rightofway.storage.migrations import RULES_VERSION, upgrade_stages
from rightofway.storage.schema import Schema
from rightofway.tasks.base.controller import Controller, Shapes
from rightofway.tasks.base.task_spec import LEARNED, PLAN
from rightofway.tasks.signals.config import FIXED_PLANS, GAP_OUT, TASK_SPEC, SignalConfig
from rightofway.tasks.signals.policy.buffers import FEATURE_COUNT, HIDDEN_SIZE
from rightofway.tasks.signals.policy.network import (
    EMPTY_MLP_PARAMS,
    LAYER_SHAPES,
    MlpParams,
    build_mlp_params,
)
from rightofway.tasks.signals.runtime import signal_system
from rightofway.tasks.signals.runtime.control_loop import SignalControlLoop
from rightofway.tasks.signals.runtime.observations import (
    ActionStages,
    EnvConfig,
    ObservationBuilder,
)
from rightofway.tasks.signals.runtime.signal_system import ControllerParams, SignalSystem
from rightofway.tasks.signals.runtime.supervised_loop import MonitorConfig, SupervisedSignalLoop
from rightofway.tasks.signals.timing.timing_plan import (
    Cycle,
    TimingPlan,
    derive_timing_plan,
    fit_cycle,
    is_plan_compatible,
)

_KERNEL_KINDS = {
    LEARNED: signal_system.LEARNED,
    "max-pressure": signal_system.MAX_PRESSURE,
    "longest-queue": signal_system.LONGEST_QUEUE,
    GAP_OUT: signal_system.GAP_OUT,
} | dict.fromkeys(FIXED_PLANS, signal_system.TIMED)
MONITOR_SCHEMA = Schema(MonitorConfig, "deadline_s", "lookahead", "spillback")
_METADATA_KEYS = (
    "rules_version",
    "monitoring",
    "timetable",
    "action_stages",
    "stages",
    "links",
    "lanes",
)


@dataclass(frozen=True)
class SignalController(Controller):
    """Its parameters are `weights`, which all signals share, and optionally the layers `net/*`.

    One that is tuned to a network also has these, indexed by the SUMO ids in its metadata:
    `offsets` to the weights and `biases` by `stages`, the turning counts `flows_veh_h` by `links`,
    and the first layer's `lane_biases` by `lanes`.
    """

    spec = TASK_SPEC
    config_schema = Schema(
        SignalConfig, "signals", "sensing", "camera_range_m", "connected_share", "no_priority"
    )
    env_config_schema = Schema(EnvConfig, "observation", "decision_s", "wait_for_green")
    tunable_kinds, tuning_key = FIXED_PLANS, "timetable"

    config: SignalConfig = SignalConfig()

    @property
    def weights(self) -> Array:
        return self.parameters.get("weights", np.zeros(FEATURE_COUNT))

    @property
    def mlp_layers(self) -> dict[str, Array]:
        """The layers that correct the linear score of `weights`, if any."""
        return formats.extract_key_prefix("net", self.parameters)

    @property
    def tuned_stages(self) -> dict[str, list[str]]:
        """By signal, the stages that it has parameters for. Empty if it is portable."""
        return self.metadata.get("stages", {})

    @property
    def timing_plan(self) -> TimingPlan | None:
        """A fixed plan's times. Another fallback has one for signals with failed detectors."""
        if (cycles := self.metadata.get("timetable")) is None:
            return None
        return {signal: Cycle(*cycle) for signal, cycle in cycles.items()}

    @property
    def monitor_config(self) -> MonitorConfig:
        return MONITOR_SCHEMA.decode(self.metadata.get("monitoring", {}))

    @property
    def action_stages(self) -> ActionStages:
        return self.metadata.get("action_stages")

    @property
    def needs_migration(self) -> bool:
        return self.metadata.get("rules_version", RULES_VERSION) < RULES_VERSION

    @property
    def is_stage_based(self) -> bool:
        """Whether it requests stages. Otherwise it is a program that the simulator runs itself."""
        return self.kind in _KERNEL_KINDS

    def get_parameter_shapes(self) -> Shapes:
        shapes: Shapes = {"weights": (FEATURE_COUNT,)} if self.kind == LEARNED else {}
        if self.mlp_layers:
            shapes |= {f"net/{name}": shape for name, shape in LAYER_SHAPES.items()}
        if "stages" in self.metadata:
            shapes["offsets"] = len(self.tuned_stages), FEATURE_COUNT
            shapes["biases"] = (sum(map(len, self.tuned_stages.values())),)
            shapes["flows_veh_h"] = (len(self.metadata["links"]),)
        if "lanes" in self.metadata:
            shapes["lane_biases"] = len(self.metadata["lanes"]), HIDDEN_SIZE
        return shapes

    def with_timing_plan(self, timing_plan: TimingPlan) -> Self:
        return self.with_metadata({"timetable": timing_plan})

    def with_monitor_config(self, monitor_config: MonitorConfig) -> Self:
        return self.with_metadata({"monitoring": MONITOR_SCHEMA.encode(monitor_config)})

    def with_network_tuning(
        self, signals: SignalSystem, params: ControllerParams, flows_veh_h: Array
    ) -> Self:
        """Return it with the per-signal differences between `params` and its shared parameters."""
        link_names, counted_links = get_link_names(signals.network), np.flatnonzero(flows_veh_h)
        metadata: dict[str, Any] = {
            "stages": get_stages_by_signal(signals),
            "links": [link_names[link] for link in counted_links],
        }
        parameters = {
            "offsets": params.weights[signals.controlled] - self.weights,
            "biases": params.biases,
            "flows_veh_h": flows_veh_h[counted_links],
        }
        if self.mlp_layers:
            metadata["lanes"] = _list_approach_lane_ids(signals)
            parameters["lane_biases"] = params.net.approach_biases - self.mlp_layers["first.bias"]
        return self.with_parameters(parameters).with_metadata(metadata)

    def get_fallback_for(self, signals: SignalSystem) -> "SignalController | None":
        """Return the fallback for `signals`: `plan` if its timing plan is for another network."""
        if not (self.fallback and signals.rules_by_signal):
            return None
        fallback = self.fallback.migrate_to(signals)
        timing_plan = fallback.timing_plan
        is_foreign = timing_plan and not is_plan_compatible(timing_plan, signals.rules_by_signal)
        return replace(SignalController(PLAN) if is_foreign else fallback, config=signals.config)

    def migrate_to(self, signals: SignalSystem) -> "SignalController":
        """Return it with its per-stage parameters converted to the current rules of `signals`."""
        if not self.needs_migration:
            return self
        parameters, metadata, changed_signals = upgrade_stages(
            self.parameters, self.metadata, signals.programs, get_stages_by_signal(signals)
        )
        migrated = replace(self, parameters=parameters, metadata=metadata)
        if not (plan := migrated.timing_plan):
            return migrated
        for signal in changed_signals:
            plan[signal] = fit_cycle(plan[signal], signals.rules_by_signal[signal])
        return migrated.with_timing_plan(plan)

    def bind_network(
        self, network: Network, programs: list[Program], additionals: Additionals = Additionals()
    ) -> tuple[SignalSystem, ControllerParams]:
        """Return the signal system of `network`, and the controller's kernel parameters for it.

        Raises:
            InputError: Its per-signal parameters, timing plan or agent are for another network.
        """
        tuned_stages, kind = self.tuned_stages, _KERNEL_KINDS[self.kind]
        if self.needs_migration and (tuned_stages or self.agent or self.timing_plan):
            signals = SignalSystem(network, programs, None, self.config, additionals)
            return self.migrate_to(signals).bind_network(network, programs, additionals)
        if self.agent:
            signals = SignalSystem(network, programs, None, self.config, additionals)
            supports_spaces = getattr(self.agent.act, "supports_spaces", None)
            if supports_spaces and not supports_spaces(
                ObservationBuilder(signals, self.agent.env_config, self.action_stages).spaces
            ):
                raise InputError(
                    f"{self.source}: its policy belongs to another network, whose signals have "
                    "other numbers of stages or arms"
                )
            return signals, signals.build_params(signal_system.REQUESTED)
        if not tuned_stages:
            signals = SignalSystem(network, programs, None, self.config, additionals)
            if self.timing_plan is not None and not is_plan_compatible(
                self.timing_plan, signals.rules_by_signal
            ):
                raise InputError(f"{self.source}: its {self.kind} plan belongs to another network")
            return signals, signals.build_params(
                kind, self.weights, 0.0, self.timing_plan, self._build_mlp_params(signals)
            )
        flows_by_link = dict(
            zip(self.metadata["links"], self.parameters["flows_veh_h"].tolist(), strict=True)
        )
        flows_veh_h = np.array([flows_by_link.get(name, 0.0) for name in get_link_names(network)])
        signals = SignalSystem(network, programs, flows_veh_h, self.config, additionals)
        untrained_ids = signals.rules_by_signal.keys() - tuned_stages
        if (
            untrained_ids
            and not self.config.signals
            and flows_by_link.keys() <= set(get_link_names(network))
        ):
            # It is the same network, so these could not be controlled when it was trained.
            trained_config = replace(
                self.config,
                signals=",".join(signals.rules_by_signal.keys() - untrained_ids) or None,
            )
            uncontrolled = signals.uncontrolled_signals | dict.fromkeys(
                untrained_ids, "the controller was not trained for it"
            )
            signals = SignalSystem(network, programs, flows_veh_h, trained_config, additionals)
            signals.uncontrolled_signals = uncontrolled
        self._check_stages(tuned_stages, signals)
        offsets = dict(zip(tuned_stages, self.parameters["offsets"], strict=True))
        ends = np.cumsum([len(stages) for stages in tuned_stages.values()])
        biases = dict(
            zip(tuned_stages, np.split(self.parameters["biases"], ends[:-1]), strict=True)
        )
        weights = np.array(
            [self.weights + offsets.get(program.signal, 0.0) for program in programs]
        )
        stage_biases = np.concatenate([biases[name] for name in signals.rules_by_signal])
        return signals, signals.build_params(
            kind, weights, stage_biases, net=self._build_mlp_params(signals)
        )

    def _build_mlp_params(self, signals: SignalSystem) -> MlpParams:
        if not self.mlp_layers:
            return EMPTY_MLP_PARAMS
        tuned_lane_ids, lane_ids = self.metadata.get("lanes", []), _list_approach_lane_ids(signals)
        lane_biases = dict(zip(tuned_lane_ids, self.parameters.get("lane_biases", []), strict=True))
        biases = [lane_biases.get(lane_id, np.zeros(HIDDEN_SIZE)) for lane_id in lane_ids]
        return build_mlp_params(
            self.mlp_layers, len(lane_ids), np.reshape(biases, (-1, HIDDEN_SIZE))
        )

    def create_control_loop(
        self, engine: Engine, network: Network, programs: list[Program], additionals: Additionals
    ) -> SignalControlLoop:
        """Create its loop on `engine`. `programs` must be positioned at the engine's time."""
        signals, params = self.bind_network(network, programs, additionals)
        if fallback := self.get_fallback_for(signals):
            timing_plan = fallback.timing_plan or derive_timing_plan(
                programs, signals.rules_by_signal, engine.time_s
            )
            params = signals.build_params(
                params.kinds[0], params.weights, params.biases, timing_plan, params.net
            )
        observation_builder = policy = None
        if (agent := self.agent) and agent.act:
            action_stages = self.migrate_to(signals).action_stages
            observation_builder = ObservationBuilder(signals, agent.env_config, action_stages)
            policy = wrap_with_checks(
                agent.act, (), self.monitor_config.deadline_s if fallback else None
            )
        if not fallback:
            return SignalControlLoop(engine, signals, params, observation_builder, policy)
        return SupervisedSignalLoop(
            engine,
            signals,
            params,
            observation_builder,
            policy,
            fallback_name=fallback.kind,
            fallback_kind=_KERNEL_KINDS.get(fallback.kind, signal_system.TIMED),
            monitor_config=self.monitor_config,
        )

    def _check_stages(self, trained_stages: dict[str, list[str]], signals: SignalSystem) -> None:
        network_stages = get_stages_by_signal(signals)
        for signal_id in trained_stages | network_stages:
            is_excluded = signal_id in signals.uncontrolled_signals or (
                self.config.signals and signal_id not in network_stages
            )
            if trained_stages.get(signal_id) != network_stages.get(signal_id) and not is_excluded:
                cause = (
                    "is not in this one" if signal_id not in network_stages
                    else "is new to it" if signal_id not in trained_stages
                    else "has other stages in this one"
                )  # fmt: skip
                raise InputError(
                    f"{self.source}: its per-signal parameters belong to another network: signal "
                    f"{signal_id!r} {cause}. Train on this network, or with --portable"
                )

    def _pack_contents(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Signal files have their metadata and parameters at the top level."""
        header = {"rules_version": RULES_VERSION, "fallback": None} | self.metadata
        header["monitoring"] = MONITOR_SCHEMA.encode(self.monitor_config)
        if self.agent:
            header["action_stages"] = self.action_stages
        return header, {"weights": self.weights} | self.parameters if self.kind == LEARNED else {}

    @classmethod
    def _unpack_contents(
        cls, header: dict[str, Any], tensors: dict[str, Array]
    ) -> tuple[dict[str, Any], dict[str, Array]]:
        parameters = {
            name: tensor
            for name, tensor in tensors.items()
            if header["kind"] == LEARNED and not name.startswith(("actor/", "critic/"))
        }
        return {key: header[key] for key in _METADATA_KEYS if key in header}, parameters


def create_learned_controller(
    weights: Array,
    mlp_layers: dict[str, Array] | None = None,
    config: SignalConfig = SignalConfig(),
) -> SignalController:
    """Return a portable controller with the default policy."""
    parameters = {"weights": weights} | formats.add_key_prefix("net", mlp_layers or {})
    return SignalController(LEARNED, parameters, config=config)


def _list_approach_lane_ids(signals: SignalSystem) -> list[str]:
    return [signals.network.lane_ids[lane] for lane in signals.approach_lanes]


def get_stages_by_signal(signals: SignalSystem) -> dict[str, list[str]]:
    return {name: signal_rules.stages for name, signal_rules in signals.rules_by_signal.items()}


def get_link_names(network: Network) -> list[str]:
    lane_ids = network.lane_ids
    return [
        f"{lane_ids[from_lane]} {lane_ids[to_lane]}"
        for from_lane, to_lane in network.links[["from_lane", "to_lane"]].tolist()
    ]
