"""Evaluates a fleet controller in SUMO and in the twin."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rightofway.engine.twin.fleet import TwinFleet
from rightofway.engine.twin.simulator import Twin, TwinEngine, compute_state_metrics
from rightofway.engine.twin.state import SimulationState
from rightofway.scenario.additionals import Additionals
from rightofway.scenario.config import ScenarioConfig
from rightofway.scenario.network import Network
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
from rightofway.tasks.vehicles.control_loop import FleetControlLoop
from rightofway.tasks.vehicles.controller import FleetController
from rightofway.tasks.vehicles.env import FleetBatchEnv, estimate_slot_count
from rightofway.tasks.vehicles.fleet_selection import FleetSelector
from rightofway.tasks.vehicles.state import (
    ControllerState,
    compute_metrics,
    create_controller_state,
)
from rightofway.tasks.vehicles.twin_episode import run_episode


def run_in_sumo(
    config: ScenarioConfig,
    network: Network,
    selector: FleetSelector,
    controller: FleetController,
    seed: int,
    outputs: Path | None,
) -> EpisodeResult:
    """Run one episode, in a worker process. A collision is a fault, except under the plan."""

    def start_sumo_episode(sumo: Any) -> Episode:
        loop = FleetControlLoop.from_sumo(sumo, network, controller, selector, selector.max_slots)
        collided_ids = set[str]()

        def audit_step(_: float) -> None:
            collided_ids.update(sumo.simulation.getCollidingVehiclesIDList())

        def compute_sumo_metrics(metrics: Metrics) -> Metrics:
            loop.controller_state.totals["collided"] = len(collided_ids)
            return _compute_fleet_metrics(selector, loop.controller_state, metrics)

        def add_faults(result: EpisodeResult) -> EpisodeResult:
            is_at_fault = collided_ids and controller.kind != PLAN
            return replace(result, faults={"collision": len(collided_ids)} if is_at_fault else {})

        return Episode(loop, compute_sumo_metrics, audit_step, add_faults)

    config = replace(config, has_emissions=True)
    return run_sumo_episode(
        config, network, seed, outputs, start_sumo_episode, count_collisions=False
    )


def start_episode(twin: Twin, selector: FleetSelector, state: SimulationState) -> EpisodeState:
    member_count = selector.mark_controlled_vehicles(state, twin.scenario.demand.type_ids)
    return EpisodeState(state, create_controller_state(min(member_count, selector.max_slots)))


def create_evaluator(twin: Twin, selector: FleetSelector, controller: FleetController) -> Evaluator:
    model = twin.network_model
    params = controller.build_params(
        model.step_s, twin.scenario.config.begin_s + selector.warm_up_s
    )

    def start_twin_episode(engine: TwinEngine, _: Additionals) -> Episode:
        slot_count = len(
            start_episode(twin, selector, engine.state).controller_state.vehicle_states
        )
        loop = FleetControlLoop(
            engine, TwinFleet(model, engine.state), controller, selector, slot_count
        )
        return Episode(loop, partial(_compute_fleet_metrics, selector, loop.controller_state))

    def run_compiled(state: SimulationState, _: Additionals, seconds: float) -> Metrics:
        episode = start_episode(twin, selector, state)
        run_episode(model, params, episode, seconds)
        return _compute_fleet_metrics(
            selector, episode.controller_state, compute_state_metrics(twin, state)
        )

    def run_batch(seeds: list[int]) -> list[dict[str, float]]:
        assert controller.agent
        env_config, slot_count = controller.agent.env_config, estimate_slot_count(twin, selector)
        create_env = partial(
            FleetBatchEnv, twin, "twin", selector, env_config, slot_count, vary=False
        )
        return evaluate_policy(create_env, controller.wrap_with_timeout(env_config.spaces), seeds)

    can_batch = controller.agent and _has_constant_fleet(twin, selector)
    return create_twin_evaluator(
        twin,
        controller,
        start_episode=start_twin_episode,
        run_compiled=run_compiled,
        run_batch=run_batch if can_batch else None,
    )


def _has_constant_fleet(twin: Twin, selector: FleetSelector) -> bool:
    """Return whether the fleet is non-empty and departs at once, so that no slot is empty."""
    demand = twin.scenario.demand
    return (
        not np.ptp(demand.trips["depart_s"])
        and selector.mark_controlled_vehicles(twin.create_state(0), demand.type_ids) > 0
    )


def _compute_fleet_metrics(
    selector: FleetSelector, state: ControllerState, engine_metrics: Metrics
) -> Metrics:
    return compute_metrics(state, selector.lane_m, selector.warm_up_s > 0, engine_metrics)
