"""Evaluates a ramp controller in SUMO or in the twin."""

from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

from rightofway.engine.sumo.engine import SumoEngine
from rightofway.engine.twin.simulator import Twin, TwinEngine, compute_state_metrics
from rightofway.engine.twin.state import SimulationState
from rightofway.scenario.additionals import Additionals, read_additionals
from rightofway.scenario.config import ScenarioConfig
from rightofway.scenario.network import Network
from rightofway.scenario.signal_programs.reader import read_programs
from rightofway.tasks.base.batch_env import evaluate_policy
from rightofway.tasks.base.evaluation import (
    Episode,
    Metrics,
    create_twin_evaluator,
    run_sumo_episode,
)
from rightofway.tasks.base.sim_batch import EpisodeState
from rightofway.tasks.base.task import EpisodeResult, Evaluator
from rightofway.tasks.base.task_spec import PLAN
from rightofway.tasks.ramps.audit import Audit
from rightofway.tasks.ramps.env import RampBatchEnv
from rightofway.tasks.ramps.runtime.control_loop import RampControlLoop
from rightofway.tasks.ramps.runtime.control_step import run_episode
from rightofway.tasks.ramps.runtime.controller import RampController
from rightofway.tasks.ramps.runtime.meter_system import MeterSystem, build_outage_table
from rightofway.tasks.ramps.runtime.observations import ObservationBuilder
from rightofway.tasks.ramps.runtime.state import compute_metrics, create_controller_state


def run_in_sumo(
    config: ScenarioConfig,
    network: Network,
    controller: RampController,
    seed: int,
    outputs: Path | None,
) -> EpisodeResult:
    """Run and audit one episode. Call it in a worker process."""

    def start_sumo_episode(sumo: Any) -> Episode:
        programs = read_programs(sumo)
        additionals = read_additionals(config.get_input_files("additional-files"), network)
        meters = MeterSystem(network, programs, controller.config, additionals)
        engine = SumoEngine(sumo, network, programs, "accel_m_s2")
        loop = RampControlLoop.from_controller(engine, meters, controller)
        audit = Audit(sumo, meters)
        is_audited = controller.kind != PLAN  # the plan may be any program

        def add_faults(result: EpisodeResult) -> EpisodeResult:
            if is_audited:
                audit.check_queues(loop.controller_state.readings["max_queue_veh"], config.end_s)
            return result.with_faults(audit.faults)

        audit_step = audit.check_step if is_audited else lambda _: None
        return Episode(loop, partial(_add_meter_metrics, loop), audit_step, add_faults)

    return run_sumo_episode(config, network, seed, outputs, start_sumo_episode)


def create_evaluator(twin: Twin, meters: MeterSystem, controller: RampController) -> Evaluator:
    params = controller.build_params(meters)

    def start_twin_episode(engine: TwinEngine, additionals: Additionals) -> Episode:
        loop = RampControlLoop.from_controller(
            engine, _apply_outages(meters, additionals), controller
        )
        return Episode(loop, partial(_add_meter_metrics, loop))

    def run_compiled(
        state: SimulationState, additionals: Additionals, duration_s: float
    ) -> Metrics:
        system = _apply_outages(meters, additionals)
        episode = EpisodeState(state, create_controller_state(system, params, state.time_s))
        run_episode(twin.network_model, system.tables, params, episode, duration_s)
        return compute_state_metrics(twin, state) | compute_metrics(
            system, episode.controller_state
        )

    def run_batch(seeds: list[int]) -> list[dict[str, float]]:
        assert controller.agent
        observation_builder = ObservationBuilder(meters, controller.agent.env_config)
        create_env = partial(RampBatchEnv, twin, meters, observation_builder, vary=False)
        return evaluate_policy(
            create_env, controller.wrap_with_timeout(observation_builder.spaces), seeds
        )

    return create_twin_evaluator(
        twin,
        controller,
        start_episode=start_twin_episode,
        run_compiled=run_compiled,
        run_batch=run_batch,
    )


def _apply_outages(meters: MeterSystem, additionals: Additionals) -> MeterSystem:
    meters = copy(meters)
    meters.tables = meters.tables._replace(outages=build_outage_table(meters.network, additionals))
    return meters


def _add_meter_metrics(loop: RampControlLoop, metrics: Metrics) -> Metrics:
    return metrics | compute_metrics(loop.meters, loop.controller_state)
