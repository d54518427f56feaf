"""Trains a policy on a track within a budget, and times its laps."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta

from rightofway.errors import InputError
from rightofway.jit.records import Array
from rightofway.learn.frozen_policy import FrozenPolicy
from rightofway.storage import formats
from rightofway.storage.files import write_atomically
from rightofway.tasks.base.learner_trainer import LearnerTrainer
from rightofway.tasks.base.task_spec import TrainingConfig
from rightofway.tasks.racing.env import RacingBatchEnv
from rightofway.tasks.racing.optimal_lap import compute_min_lap_time_s
from rightofway.tasks.racing.rewards import PROGRESS_REWARD, RewardSpec
from rightofway.tasks.racing.track import BUILT_IN_TRACK, Track
from rightofway.validation import Seed, Validated

RESULTS_VERSION = 1
POLICY_FILENAME, RESULTS_FILENAME = "policy.safetensors", "results.json"
_TASK = "racing"
_VALIDATION_SEEDS, _FINAL_SEEDS = range(2001, 2101), range(101, 301)
_VALIDATION_COUNT = 20
_COMMON = {"network": "mlp", "hidden": [64, 64], "discount": 0.98, "learning_rate": 0.002}
_LEARNERS: dict[str, tuple[int, dict[str, Any]]] = {
    "ppo": (512, _COMMON | {"batch": 1024, "entropy_bonus": 0, "anneal": 0.98}),
    "sac": (128, _COMMON | {"batch": 256, "replay": 300_000, "temperature": 0.02}),
}


@dataclass(frozen=True, kw_only=True)
class TrainingBudget(Validated):
    algo: Literal["ppo", "sac"] = "ppo"
    minutes: Annotated[float, Meta(ge=0.01, le=7 * 24 * 60)] = 2.0
    steps: Annotated[int, Meta(ge=1, le=10**12)] | None = None
    seed: Seed = 0


def race(
    track: str | Path = BUILT_IN_TRACK,
    out: str | Path | None = None,
    *,
    reward: RewardSpec = PROGRESS_REWARD,
    overwrite: bool = False,
    show: Callable[[str, float], None] = lambda task, share: None,
    **budget: Any,
) -> dict[str, Any]:
    """Train a policy, and time 200 laps from the start line.

    Args:
        track: The built-in track's name, or a DeepRacer .npy file.
        out: A directory for the policy and the results. If None, nothing is written.
        reward: A `reward_function(params)`, a Python file that defines one, or a built-in name.
        overwrite: Whether to replace earlier results in `out`.
        show: A progress callback, which receives a label and a share from 0 to 1.
        **budget: The fields of `TrainingBudget`: `minutes` or `steps`, `algo` and `seed`.

    Returns:
        The contents of results.json.

    Raises:
        InputError: An argument is invalid, or `out` holds results and `overwrite` is False.
    """
    training_budget, loaded_track = TrainingBudget(**budget), Track(track)
    for name in (POLICY_FILENAME, RESULTS_FILENAME) if out and not overwrite else ():
        if Path(str(out), name).exists():
            raise InputError(
                f"{out}: it holds earlier results ({name}); "
                "choose another --out, or pass --overwrite"
            )
    num_envs, learner = _LEARNERS[training_budget.algo]
    training_config = TrainingConfig(
        algo=training_budget.algo, seed=training_budget.seed, learner=learner
    )
    env = RacingBatchEnv(loaded_track, reward, num_envs, random_start=True)
    if out:
        Path(out).mkdir(parents=True, exist_ok=True)
    trainer = LearnerTrainer(env, training_config, None, lambda policy: policy)
    policy = _train_policy(trainer, loaded_track, training_budget, show)
    show("Finding the fastest lap", 0.0)
    results = {
        "format_version": RESULTS_VERSION,
        "track": loaded_track.name,
        "reward": getattr(reward, "__name__", str(reward)),
        "steps": trainer.steps,
        **evaluate_laps(loaded_track, policy, _FINAL_SEEDS),
        "fastest_lap_s": compute_min_lap_time_s(loaded_track),
    }
    show("Finding the fastest lap", 1.0)
    if out:
        formats.save_tensors(
            Path(out, POLICY_FILENAME), _TASK, {"actor": policy.metadata}, policy.weights
        )
        write_atomically(Path(out, RESULTS_FILENAME), json.dumps(results, indent=1))
    return results


def load_racer(path: str | Path) -> Callable[[Array], Array]:
    """Load a policy that `race` stored.

    Args:
        path: A policy.safetensors file.

    Returns:
        A function from one observation of Racetrack-v0 to an action.

    Raises:
        InputError: The file is not a valid racing policy.
    """
    metadata, weights = formats.load_tensors(Path(path), _TASK)
    try:
        policy = FrozenPolicy(metadata.get("actor", {}), weights)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if not policy.supports_spaces(spaces := RacingBatchEnv.spaces):
        raise InputError(
            f"{path}: the policy is {policy.metadata}; expected observations of shape "
            f"{spaces.observation} and {spaces.actions} continuous actions"
        )
    return lambda observation: policy(observation[None], np.ones((1, 2), bool))[0]


def evaluate_laps(
    track: Track, act: Callable[[Array, Array], Array], seeds: range
) -> dict[str, Any]:
    """Run one lap for each seed, which perturbs the start pose, and aggregate the metrics."""
    env = RacingBatchEnv(track, PROGRESS_REWARD, len(seeds))
    batch, done = env.reset_envs(dict(enumerate(seeds))), np.zeros(1, bool)
    while not done.all():
        batch, _, _, done = env.step(act(*batch))
    laps = [env.get_metrics(index) for index in range(env.num_envs)]
    times_s = [lap["lap_s"] for lap in laps if lap["completed"]]
    return {
        "laps": len(laps),
        "completed": len(times_s) / len(laps),
        "progress": fmean(lap["progress"] for lap in laps),
        "lap_s": fmean(times_s) if times_s else None,
        "best_lap_s": min(times_s, default=None),
    }


def _train_policy(
    trainer: LearnerTrainer,
    track: Track,
    budget: TrainingBudget,
    report_progress: Callable[[str, float], None],
) -> FrozenPolicy:
    """Return the latest policy with the highest validation progress. Lap time is not compared."""
    start_s, share, best = time.monotonic(), 0.0, (-1.0, trainer.get_controller())
    while share < 1:
        report_progress("Training", share)
        trainer.train_iteration(share)
        time_share = (time.monotonic() - start_s) / (60 * budget.minutes)
        previous_share = share
        share = min(trainer.steps / budget.steps if budget.steps else time_share, 1.0)
        if int(share * _VALIDATION_COUNT) > int(previous_share * _VALIDATION_COUNT) and share > 0.5:
            progress = evaluate_laps(track, policy := trainer.get_controller(), _VALIDATION_SEEDS)[
                "progress"
            ]
            best = (progress, policy) if progress >= best[0] else best
    report_progress("Training", 1.0)
    return best[1]
