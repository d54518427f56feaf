"""The episode loops that evaluate a controller of any task, in SUMO and in the twin."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from rightofway.cluster.local_pool import map_in_threads
from rightofway.engine.sumo.collisions import run_with_collision_metrics
from rightofway.engine.sumo.episode import SumoRun
from rightofway.engine.twin.simulator import Twin, TwinEngine, compute_state_metrics
from rightofway.engine.twin.state import SimulationState
from rightofway.scenario.additionals import Additionals
from rightofway.scenario.config import ScenarioConfig
from rightofway.scenario.network import Network
from rightofway.scenario.perturbations import Perturbation
from rightofway.tasks.base.control_loop import EngineControlLoop
from rightofway.tasks.base.task import EpisodeResult, Evaluator
from rightofway.tasks.base.traci_adapter import TraciAdapter

type Metrics = dict[str, float]


class Episode(NamedTuple):
    """The control of one episode, and the task's hooks.

    Attributes:
        control: Its `step` is called before each simulation step.
        compute_metrics: Maps the engine's final metrics to the task's.
        audit_step: Called after each step of SUMO, with the time at which the step began.
        add_faults: Returns the result of a SUMO episode with the audit's faults added.
    """

    control: EngineControlLoop | TraciAdapter
    compute_metrics: Callable[[Metrics], Metrics] = dict
    audit_step: Callable[[float], None] = lambda _: None
    add_faults: Callable[[EpisodeResult], EpisodeResult] = lambda result: result

    def build_result(self, engine_metrics: Metrics) -> EpisodeResult:
        """Return the task's metrics, with the supervisor's record if there is a fallback."""
        metrics, assurance = self.compute_metrics(engine_metrics), self.control.assurance
        if not assurance:
            return EpisodeResult(metrics)
        metrics |= {"fallback_share": assurance.fallback_share, "switches": len(assurance.switches)}
        return EpisodeResult(metrics, fallback=assurance.fallback, switches=assurance.switches)


def run_sumo_episode(
    config: ScenarioConfig,
    network: Network,
    seed: int,
    outputs: Path | None,
    start_episode: Callable[[Any], Episode],
    *,
    count_collisions: bool = True,
) -> EpisodeResult:
    """Run one episode in SUMO. Call it in a worker, since libsumo holds one simulation per process.

    Args:
        config: The scenario to run, until its `end_s`.
        network: The scenario's network.
        seed: SUMO's seed.
        outputs: The directory for the scenario's output files, or None to discard them.
        start_episode: Creates the control and the hooks from the SUMO connection.
        count_collisions: Whether to add the metrics `collisions` and `emergency_braking`, for
            which the episode may be run twice.

    Returns:
        The metrics, faults, switches and any recorded trajectories.
    """

    def run_episode(run: SumoRun) -> EpisodeResult:
        episode = start_episode(run.sumo)
        while (now_s := run.sumo.simulation.getTime()) < config.end_s:
            episode.control.step()
            run.step(network)
            episode.audit_step(now_s)
        result = episode.add_faults(episode.build_result(run.finish_run()))
        return replace(result, trajectories=run.get_trajectories())

    if count_collisions:
        result, metrics = run_with_collision_metrics(config, seed, outputs, run_episode)
        return replace(result, metrics=result.metrics | metrics)
    with closing(SumoRun(config, seed, outputs)) as run, run.translate_errors():
        return run_episode(run)


def create_twin_evaluator(
    twin: Twin,
    controller: Any,
    *,
    start_episode: Callable[[TwinEngine, Additionals], Episode],
    run_compiled: Callable[[SimulationState, Additionals, float], Metrics],
    run_batch: Callable[[list[int]], list[Metrics]] | None,
) -> Evaluator:
    """Create the function that evaluates `controller` in the twin, by the fastest route for it.

    The `Additionals` that the callbacks receive include the detector outage of the perturbation.

    Args:
        twin: The twin to run, from the start of its scenario to the end.
        controller: The controller, whose `agent` and `fallback` decide the route.
        start_episode: Creates a control loop that is stepped from Python, as an agent or a
            fallback requires.
        run_compiled: Runs a state for a duration in seconds within the kernels.
        run_batch: Runs all seeds at once, for an agent with no fallback and no perturbation.

    Returns:
        A function from seeds and an optional perturbation to one result per seed.
    """
    config, model = twin.scenario.config, twin.network_model
    duration_s = config.end_s - config.begin_s

    def run_seed(seed: int, case: Perturbation | None) -> EpisodeResult:
        state, additionals = twin.create_state(seed, case=case), twin.scenario.additionals
        if case and case.outage:
            additionals = replace(additionals, outages=(*additionals.outages, case.outage))
        if not (controller.agent or controller.fallback):
            return EpisodeResult(run_compiled(state, additionals, duration_s))
        engine = TwinEngine(model, state)
        episode = start_episode(engine, additionals)
        for _ in range(model.count_steps(duration_s)):
            episode.control.step()
            engine.step()
        return episode.build_result(compute_state_metrics(twin, state))

    def run_seeds(seeds: list[int], case: Perturbation | None) -> list[EpisodeResult]:
        if not controller.agent:
            return map_in_threads(lambda seed: run_seed(seed, case), seeds)
        if run_batch and not (controller.fallback or case):
            return list(map(EpisodeResult, run_batch(seeds)))
        return [run_seed(seed, case) for seed in seeds]  # an agent may not be thread-safe

    return run_seeds
