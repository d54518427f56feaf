"""Trains `pretrained`: the default policy, on generated districts only."""

import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rightofway.engine.twin.simulator import Twin
from rightofway.errors import InputError
from rightofway.jit.records import Array
from rightofway.learn import pooled_network
from rightofway.learn.pooled_ppo import PooledPpo
from rightofway.learn.settings import PooledPpoSettings
from rightofway.scenario.builders.district import write_district
from rightofway.scenario.loader import load_scenario
from rightofway.storage import formats
from rightofway.storage.rng_state import encode_rng_state, restore_rng_state
from rightofway.tasks.signals.config import GAP_OUT, SignalConfig
from rightofway.tasks.signals.policy.buffers import INPUT_COUNT
from rightofway.tasks.signals.policy.features import (
    GAINING_LOAD,
    PEDESTRIANS,
    create_initial_weights,
)
from rightofway.tasks.signals.runtime.controller import SignalController, create_learned_controller
from rightofway.tasks.signals.runtime.supervised_loop import MonitorConfig
from rightofway.tasks.signals.training.baseline_tuning import SignalTuner
from rightofway.tasks.signals.training.episode_sampler import EpisodeSampler
from rightofway.tasks.signals.training.ppo_trainer import (
    PpoTrainingLoop,
    build_controller,
    extract_shared_weights,
)
from rightofway.tasks.signals.training.rollout_worker import RewardAssignment, RolloutWorker

_SETTINGS = PooledPpoSettings(
    learning_rate=0.005,
    critic_learning_rate=0.004,
    entropy_bonus=0.25,
    discount=0.975,
    lr_decay_start=10**9,
)
_WORKERS_PER_ITERATION, _ROWS_PER_WORKER = 16, 768
_CHECKPOINT_INTERVAL_S = 30.0
_CHECKPOINT_TASK = "pretraining"  # in the file's header, so that it is not taken for a controller


def pretrain(
    path: Path,
    district_count: int,
    iteration_count: int,
    seed: int,
    report_progress: Callable[[str, float], None],
    resume: bool = False,
) -> None:
    """Write the controller and its critic to `path`. Studies start from the bundled file's.

    Until then the training state is saved to `get_checkpoint_path(path)`, periodically and on
    Ctrl-C. `resume` continues from it, with new episodes.

    Raises:
        InputError: `resume` is set, and the checkpoint is damaged or has other settings.
    """
    checkpoint_path, settings = (
        get_checkpoint_path(path),
        {"districts": district_count, "seed": seed},
    )
    completed_count, tensors = _load_checkpoint(checkpoint_path, settings) if resume else (0, {})
    rng, workers = np.random.default_rng(seed), []
    for index in range(district_count):
        report_progress("Building districts", index / district_count)
        workers.append(
            RolloutWorker(
                RewardAssignment(_create_district_sampler(seed * district_count + index)),
                (seed, index, completed_count) if resume else (seed, index),
                0.0,
            )
        )
    report_progress("Building districts", 1.0)
    policy = extract_shared_weights(create_learned_controller(create_initial_weights()), rng)
    learner = PooledPpo(
        policy, pooled_network.init_critic_params(INPUT_COUNT, rng), _SETTINGS, seed
    )
    if resume:
        learner.load_state_dict(formats.extract_key_prefix("learner", tensors))
        restore_rng_state(rng, tensors["generator"])

    def save_checkpoint() -> None:
        header = {"pretraining": settings | {"completed_rounds": completed_count}}
        state = formats.add_key_prefix("learner", learner.state_dict())
        formats.save_tensors(
            checkpoint_path, _CHECKPOINT_TASK, header, state | {"generator": encode_rng_state(rng)}
        )

    worker_count, saved_s = min(_WORKERS_PER_ITERATION, district_count), time.monotonic()
    loop = PpoTrainingLoop(
        learner, [worker.sampler for worker in workers], worker_count * _ROWS_PER_WORKER
    )
    try:
        with closing(loop):
            while completed_count < iteration_count:
                indices = rng.choice(district_count, worker_count, replace=False)
                loop.run_iteration(
                    [workers[index] for index in indices], completed_count / iteration_count
                )
                completed_count += 1
                if time.monotonic() - saved_s > _CHECKPOINT_INTERVAL_S:
                    save_checkpoint()
                    saved_s = time.monotonic()
                report_progress("Training in the twin", completed_count / iteration_count)
    except KeyboardInterrupt:  # closing the loop has waited for the update in progress
        save_checkpoint()
        raise
    _save_controller(path, learner)
    checkpoint_path.unlink(missing_ok=True)


def get_checkpoint_path(controller_path: Path) -> Path:
    return controller_path.with_name(f"{controller_path.name}.checkpoint")


def _load_checkpoint(path: Path, settings: dict[str, Any]) -> tuple[int, dict[str, Array]]:
    """Return the completed iteration count and the tensors, if the run had `settings`."""
    if not path.is_file():
        raise InputError(f"{path}: no such file, so there is no run to resume")
    header, tensors = formats.load_tensors(path, _CHECKPOINT_TASK)
    for name, value in settings.items():
        if (stored_value := header["pretraining"][name]) != value:
            raise InputError(
                f"{path}: {name} is {value}, but the run had {stored_value}; "
                "resume may change only rounds"
            )
    return header["pretraining"]["completed_rounds"], tensors


def _save_controller(path: Path, learner: PooledPpo) -> None:
    controller = replace(
        _restore_priority_weights(build_controller(learner.get_weights())),
        fallback=SignalController(GAP_OUT),
    ).with_monitor_config(
        MonitorConfig(spillback=True)
    )  # every junction of a district has a signal
    metadata, tensors = controller.serialize()
    critic = formats.add_key_prefix("critic", learner.get_weights("critic"))
    formats.save_tensors(path, controller.task, metadata, tensors | critic)


def _restore_priority_weights(controller: SignalController) -> SignalController:
    """Add back the hand-set bus priority weights: training erases them, yet passengers gain."""
    weights = controller.weights.copy()
    weights[GAINING_LOAD:PEDESTRIANS] += create_initial_weights()[GAINING_LOAD:PEDESTRIANS]
    return controller.with_parameters({"weights": weights})


def _create_district_sampler(seed: int) -> EpisodeSampler:
    """Odd seeds have turning counts, because a study has them and `pretrained` does not."""
    with tempfile.TemporaryDirectory() as directory:
        twin = Twin(load_scenario(write_district(seed, Path(directory))))
        return EpisodeSampler(
            twin, SignalConfig(), SignalTuner(twin).flows_veh_h if seed % 2 else None
        )
