"""The task's factories and its trainer."""

from pathlib import Path
from typing import Any

import numpy as np
from rightofway.cluster.local_pool import Pool
from rightofway.engine.twin.simulator import TwinEngine, compute_state_metrics
from rightofway.errors import InputError
from rightofway.jit.records import Array
from rightofway.scenario.config import ScenarioConfig
from rightofway.scenario.network import Network
from rightofway.scenario.perturbations import Perturbation
from rightofway.tasks.base.batch_env import sample_seeds
from rightofway.tasks.base.es_trainer import EsTrainer
from rightofway.tasks.base.evaluation import Episode, run_sumo_episode
from rightofway.tasks.base.task import EpisodeResult, Evaluator, SumoJob, Task
from rightofway.tasks.base.task_spec import DEFAULT_INIT, LEARNED, TrainingConfig
from rightofway.tasks.base.trainer import Trainer

from speed_harmonisation.config import TASK_SPEC
from speed_harmonisation.control import (
    WEIGHT_COUNT,
    HarmonisationAdapter,
    HarmonisationController,
    HarmonisationLoop,
)


class HarmonisationTask(Task[HarmonisationController]):
    spec = TASK_SPEC
    controller_class = HarmonisationController

    def create_evaluator(self, controller: HarmonisationController) -> Evaluator:
        def run_in_twin(seed: int, case: Perturbation | None) -> EpisodeResult:
            engine = TwinEngine(self.twin.network_model, self.twin.create_state(seed, case=case))
            loop = HarmonisationLoop(engine, self.scenario.network, controller)
            while engine.time_s < self.scenario.config.end_s:
                loop.step()
                engine.step()
            return EpisodeResult(compute_state_metrics(self.twin, engine.state))

        return lambda seeds, case: [run_in_twin(seed, case) for seed in seeds]

    def create_sumo_job(self, controller: HarmonisationController) -> SumoJob:
        return run_in_sumo, self.scenario.network, controller

    def create_trainer(self, training_config: TrainingConfig, pool: Pool) -> Trainer:
        if not training_config.is_default_policy or training_config.init != DEFAULT_INIT:
            raise InputError("the harmonisation task supports only algo es and the default init")
        return HarmonisationTrainer(
            self,
            training_config,
            pool,
            agent_count=1,
            shared_rates=np.ones(WEIGHT_COUNT),
            per_agent_rates=np.zeros(WEIGHT_COUNT),
        )

    @classmethod
    def attach(
        cls, controller: HarmonisationController, sumo: Any, **options: Any
    ) -> HarmonisationAdapter:
        if options:
            raise InputError(f"the harmonisation task has no options; got {', '.join(options)}")
        return HarmonisationAdapter(controller, sumo)


class HarmonisationTrainer(EsTrainer):
    def _build_controller(self, parameters: Array) -> HarmonisationController:
        weights = parameters[0]
        return HarmonisationController(LEARNED, {"weights": weights}, config=self._task.config)

    def _evaluate_in_twin(self, trials: Array) -> Array:
        costs, scenario_config = np.zeros(trials.shape[:3]), self._task.scenario.config
        for pair_index, seed in enumerate(sample_seeds(self._rng, len(trials))):
            for trial_index, parameters in enumerate(trials[pair_index]):
                evaluate = self._task.create_evaluator(self._build_controller(parameters))
                (result,) = evaluate([seed], None)
                costs[pair_index, trial_index] = result.metrics[TASK_SPEC.objective]
        self._count_steps(trials, scenario_config.end_s - scenario_config.begin_s)
        return costs


def run_in_sumo(
    config: ScenarioConfig,
    network: Network,
    controller: HarmonisationController,
    seed: int,
    output_directory: Path | None,
) -> EpisodeResult:
    """Run one episode. A worker process calls this."""

    def start_episode(sumo: Any) -> Episode:
        return Episode(HarmonisationAdapter(controller, sumo))

    return run_sumo_episode(config, network, seed, output_directory, start_episode)
