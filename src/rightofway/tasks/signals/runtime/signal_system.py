"""A network's signals with their rules and detectors, and the state of their controller."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from rightofway.errors import InputError
from rightofway.jit.decorators import jit_kernel
from rightofway.jit.records import NONE, Array, Table
from rightofway.scenario.additionals import Additionals
from rightofway.scenario.network import Network
from rightofway.scenario.signal_programs.program import Program
from rightofway.tasks.signals.config import CONNECTED, SignalConfig
from rightofway.tasks.signals.policy.buffers import (
    FEATURE_COUNT,
    PolicyBuffers,
    create_policy_buffers,
    get_policy_buffers,
)
from rightofway.tasks.signals.policy.network import EMPTY_MLP_PARAMS, MlpParams
from rightofway.tasks.signals.safety.gridlock_prevention import find_gridlock_pairs
from rightofway.tasks.signals.sensing.detectors import Detectors, RoadGraph, build_detectors
from rightofway.tasks.signals.sensing.measurements import Readings, create_readings
from rightofway.tasks.signals.sensing.queue_estimation import FEEDER, find_feeders
from rightofway.tasks.signals.sensing.sensors import Sensors, build_sensors
from rightofway.tasks.signals.timing.derivation import derive_rules
from rightofway.tasks.signals.timing.geometry import find_geometries
from rightofway.tasks.signals.timing.rule_tables import RuleTables, build_rule_tables
from rightofway.tasks.signals.timing.rules import SignalRules, UncontrollableError
from rightofway.tasks.signals.timing.signal_state import SignalState, create_signal_state
from rightofway.tasks.signals.timing.timing_plan import TimingPlan, build_plan_tables

# Kernel kinds: the integer form of `Controller.kind`. LEARNED is the compiled default policy,
# TIMED follows a timing plan, and REQUESTED takes its stages from an agent outside the kernels.
LEARNED, MAX_PRESSURE, LONGEST_QUEUE, GAP_OUT, TIMED, REQUESTED = range(6)


class ControllerParams(NamedTuple):
    """A controller and its fallback as kernel arrays. A switch between them changes `kinds`."""

    kinds: Array  # [signal]: the kernel kind that is active
    weights: Array  # [signal, feature]
    biases: Array  # [stage]
    net: MlpParams  # the layers that correct the linear score; empty if there are none
    clocks: Table  # for TIMED: each signal's cycle length and offset
    slots: Table  # for TIMED: the stages of those cycles


class SignalTables(NamedTuple):
    rules: RuleTables
    detectors: Detectors
    trap_spans: Table  # `GRIDLOCK_PAIR_SPAN`: each signal's rows of `traps`
    traps: Table  # `GRIDLOCK_PAIR`: turns that can block each other; unrelated to yellow traps
    sensors: Sensors
    feeders: Table  # for queue estimation with connected vehicles; otherwise empty

    def with_outages(self, outages: Table) -> "SignalTables":
        return self._replace(sensors=self.sensors._replace(outages=outages))


class ControllerState(NamedTuple):
    """The state that the controller of one simulation carries from step to step."""

    signal_state: SignalState
    readings: Readings
    sensed_s: Array  # one number: when the detectors last reported
    requests: Array  # [signal]: the stage that its agent last requested
    policy_buffers: PolicyBuffers


class SignalSystem:
    """The static data of a network's signals. `flows_veh_h` are turning counts by link.

    Attributes:
        tables: The arrays that the kernels read. A signal's index is its position in `programs`.
        rules_by_signal: The timing rules of each controlled signal, by id.
        uncontrolled_signals: The reason that a signal cannot be controlled, by id.
        controlled: The indices of the controlled signals.
        approach_lanes: The lane index of each approach.
    """

    def __init__(
        self,
        network: Network,
        programs: list[Program],
        flows_veh_h: Array | None = None,
        config: SignalConfig = SignalConfig(),
        additionals: Additionals = Additionals(),
    ) -> None:
        self.network, self.programs, self.config = network, programs, config
        self.rules_by_signal, uncontrolled, rules = _derive_all_rules(
            network, tuple(programs), config.signals
        )
        self.uncontrolled_signals = dict(uncontrolled)
        self.road_graph = RoadGraph(network, programs, flows_veh_h, config.camera_range_m)
        detectors = build_detectors(self.road_graph, programs)
        gridlock_tables = find_gridlock_pairs(network, detectors, rules)
        sensors = build_sensors(self.road_graph, detectors, config, additionals)
        needs_feeders = config.sensing == CONNECTED
        feeders = (
            find_feeders(detectors, network.lanes["length_m"])
            if needs_feeders
            else np.zeros(0, FEEDER)
        )
        self.tables = SignalTables(rules, detectors, *gridlock_tables, sensors, feeders)
        self.controlled = np.flatnonzero(
            [program.signal in self.rules_by_signal for program in programs]
        )
        first_links = detectors.movements["link"][detectors.approaches["first_movement"]]
        self.approach_lanes = network.links["from_lane"][first_links]

    def build_params(
        self,
        kind: int,
        weights: Array | float = 0.0,
        biases: Array | float = 0.0,
        timing_plan: TimingPlan | None = None,
        net: MlpParams = EMPTY_MLP_PARAMS,
    ) -> ControllerParams:
        count, rules = len(self.programs), self.tables.rules
        return ControllerParams(
            np.full(count, kind, np.int32),
            np.full((count, FEATURE_COUNT), weights, np.float32),
            np.full(len(rules.stage_offsets), biases, np.float32),
            net,
            *build_plan_tables(timing_plan or {}, self.programs, self.rules_by_signal, rules),
        )

    def create_controller_state(self, now_s: float) -> ControllerState:
        rules, sites = self.tables.rules, self.tables.detectors.sites
        signal_state = create_signal_state(rules, self.programs, self.rules_by_signal, now_s)
        # With connected vehicles, most waiting vehicles are undetected.
        signal_state.signals["recalls"] = self.config.sensing == CONNECTED
        return ControllerState(
            signal_state,
            create_readings(self.tables.detectors, len(self.tables.sensors.loops), now_s),
            np.full(1, -1e18),
            np.full(len(self.programs), NONE),
            create_policy_buffers(
                sites["end_approach"] - sites["first_approach"], len(rules.stage_offsets)
            ),
        )


@lru_cache(2)
def _derive_all_rules(
    network: Network, programs: tuple[Program, ...], selection: str | None
) -> tuple[dict[str, SignalRules], dict[str, str], RuleTables]:
    """Return the rules, the uncontrolled signals and the tables, which all controllers share."""
    rules, uncontrolled, selected_ids = {}, {}, SignalConfig(signals=selection).signal_ids
    geometries = find_geometries(network)
    for program in programs:
        if selected_ids is None or program.signal in selected_ids:
            try:
                rules[program.signal] = derive_rules(program, geometries[program.signal])
            except UncontrollableError as reason:
                uncontrolled[program.signal] = str(reason)
    for signal_id in set(selected_ids or ()) - set(rules):
        known_ids = ", ".join(program.signal for program in programs[:30])
        cause = uncontrolled.get(signal_id, f"there is none of that name among {known_ids}")
        raise InputError(f"signal {signal_id!r}: {cause}")
    return rules, uncontrolled, build_rule_tables(list(programs), rules, geometries)


@jit_kernel
def get_controller_state(batch: ControllerState, index: int) -> ControllerState:
    """Return views of the state at `index` of `batch`."""
    signal_state, readings = batch.signal_state, batch.readings
    return ControllerState(
        SignalState(
            signal_state.signals[index],
            signal_state.heads[index],
            signal_state.aspects[index],
            signal_state.stage_waits_s[index],
            signal_state.stage_ends_s[index],
        ),
        Readings(
            readings.counts[index],
            readings.approaches[index],
            readings.movements[index],
            readings.exits[index],
            readings.priority_requests[index],
            readings.loop_counts[index],
            readings.cells[index],
        ),
        batch.sensed_s[index],
        batch.requests[index],
        get_policy_buffers(batch.policy_buffers, index),
    )
