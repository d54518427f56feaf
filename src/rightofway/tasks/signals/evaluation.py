"""Evaluation of a signal controller in SUMO and in the twin."""

from functools import partial
from pathlib import Path
from typing import Any

from rightofway.assurance.watchdog import wrap_with_checks
from rightofway.engine.twin.simulator import Twin, TwinEngine, compute_state_metrics
from rightofway.engine.twin.state import SimulationState
from rightofway.engine.twin.step import advance_simulation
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
from rightofway.tasks.base.task import EpisodeResult, Evaluator
from rightofway.tasks.signals.baselines.actuated import make_actuated
from rightofway.tasks.signals.config import ACTUATED
from rightofway.tasks.signals.env import SignalBatchEnv
from rightofway.tasks.signals.runtime.controller import SignalController
from rightofway.tasks.signals.runtime.signal_system import SignalSystem
from rightofway.tasks.signals.runtime.traci_adapter import SignalTraciAdapter
from rightofway.tasks.signals.runtime.twin_episode import run_episode, start_episode
from rightofway.tasks.signals.safety.audit import Audit
from rightofway.tasks.signals.sensing.sensors import build_outage_table


def run_in_sumo(
    config: ScenarioConfig,
    network: Network,
    controller: SignalController,
    seed: int,
    outputs: Path | None,
) -> EpisodeResult:
    """Run one audited episode, in a worker. The scenario's output files go to `outputs`, if set."""

    def start_sumo_episode(sumo: Any) -> Episode:
        # Programs that `config.overrides` loads are audited against the scenario's own.
        audit = Audit(sumo, config.get_input_files("net-file", "additional-files"))
        return Episode(
            SignalTraciAdapter(controller, sumo, network),
            audit_step=audit.check_step,
            add_faults=lambda result: result.with_faults(audit.faults),
        )

    return run_sumo_episode(config, network, seed, outputs, start_sumo_episode)


def run_in_twin(twin: Twin, controller: SignalController, seeds: list[int]) -> list[EpisodeResult]:
    return create_evaluator(twin, controller)(seeds, None)


def create_evaluator(twin: Twin, controller: SignalController) -> Evaluator:
    """Bind `controller` to the network once, for any number of seeds and perturbations."""
    scenario = twin.scenario
    if controller.kind == ACTUATED:
        twin = twin.with_programs(
            make_actuated(
                scenario.network, scenario.programs, controller.config.signal_ids, scenario.step_s
            )
        )
    model, binding = twin.network_model, None
    if controller.is_stage_based and not (controller.agent or controller.fallback):
        binding = controller.bind_network(scenario.network, scenario.programs, scenario.additionals)

    def start_twin_episode(engine: TwinEngine, additionals: Additionals) -> Episode:
        return Episode(
            controller.create_control_loop(engine, scenario.network, scenario.programs, additionals)
        )

    def run_compiled(state: SimulationState, additionals: Additionals, seconds: float) -> Metrics:
        if binding:
            signals, params = binding
            tables = signals.tables.with_outages(build_outage_table(signals.network, additionals))
            run_episode(model, tables, start_episode(signals, state), params, seconds)
        else:
            advance_simulation(model, state, model.count_steps(seconds))
        return compute_state_metrics(twin, state)

    def run_batch(seeds: list[int]) -> list[dict[str, float]]:
        signals = SignalSystem(scenario.network, scenario.programs, None, controller.config)
        agent = controller.agent
        assert agent and agent.act
        create_env = partial(
            SignalBatchEnv,
            twin,
            agent.env_config,
            controller.config,
            "delay",
            action_stages=controller.migrate_to(signals).action_stages,
        )
        return evaluate_policy(create_env, wrap_with_checks(agent.act, (), None), seeds)

    return create_twin_evaluator(
        twin,
        controller,
        start_episode=start_twin_episode,
        run_compiled=run_compiled,
        run_batch=run_batch,
    )
