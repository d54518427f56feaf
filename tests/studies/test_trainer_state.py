"""What a resumed training restores."""

from types import SimpleNamespace

import numpy as np
import pytest
from scenario_fixtures import TESTS_DIRECTORY

from rightofway import InputError
from rightofway.cli.pretrain import pretrain
from rightofway.cluster.local_pool import Pool
from rightofway.storage import formats
from rightofway.tasks.api import load_controller
from rightofway.tasks.base.es_trainer import EsTrainer
from rightofway.tasks.base.task_spec import TrainingConfig
from rightofway.tasks.signals.config import SignalConfig
from rightofway.tasks.signals.training import pretraining
from rightofway.tasks.signals.training.episode_sampler import EpisodeSampler
from rightofway.tasks.signals.training.ppo_trainer import PpoTrainingLoop


class QuadraticTrainer(EsTrainer):
    def __init__(self):
        super().__init__(SimpleNamespace(), TrainingConfig(), Pool(), 2, np.ones(3), np.ones(3))

    def _build_controller(self, parameters):
        return parameters.tolist()

    def _evaluate_in_twin(self, trials):
        return ((trials - self._rng.normal(1, 0.1, 3)) ** 2).sum(-1)


def test_a_resumed_evolution_strategy_equals_an_uninterrupted_one():
    uninterrupted, resumed = QuadraticTrainer(), QuadraticTrainer()
    for _ in range(3):
        uninterrupted.train_iteration(0.0)
    resumed.load_state_dict(uninterrupted.state_dict())
    for trainer in (uninterrupted, resumed) * 2:
        trainer.train_iteration(0.5)
    assert resumed.get_controller() == uninterrupted.get_controller()


def test_an_earlier_checkpoint_gets_zero_velocity_and_no_input_digests():
    path = TESTS_DIRECTORY / "format-1" / "es" / "checkpoint.safetensors"
    header, tensors = formats.load_tensors(path, "signals")
    assert header["inputs"] is None
    assert np.array_equal(tensors["learner/velocity"], np.zeros_like(tensors["learner/own"]))


def test_pretraining_saves_checkpoints_and_resumes(grid_twin, tmp_path, monkeypatch):
    out, run_iteration, progresses = tmp_path / "own.safetensors", PpoTrainingLoop.run_iteration, []
    checkpoint_path, sampler = (
        pretraining.get_checkpoint_path(out),
        EpisodeSampler(grid_twin, SignalConfig(), None),
    )
    weights = []

    def fail_third_iteration(loop, workers, progress):
        progresses.append(progress)
        weights.append(loop.learner.get_weights("critic"))
        if len(progresses) == 3:
            raise MemoryError  # unlike Ctrl-C, it leaves only the periodic checkpoint
        return run_iteration(loop, workers, progress)

    monkeypatch.setattr(pretraining, "_create_district_sampler", lambda _: sampler)
    monkeypatch.setattr(pretraining, "_CHECKPOINT_INTERVAL_S", 0.0)
    monkeypatch.setattr(PpoTrainingLoop, "run_iteration", fail_third_iteration)
    with pytest.raises(MemoryError):
        pretrain(out=out, districts=1, rounds=4)
    assert list(tmp_path.iterdir()) == [checkpoint_path]
    with pytest.raises(InputError, match="interrupted run; give --resume or --overwrite"):
        pretrain(out=out, districts=1, rounds=4)
    with pytest.raises(InputError, match="seed is 1, but the run had 0"):
        pretrain(out=out, districts=1, rounds=4, seed=1, resume=True)
    pretrain(out=out, districts=1, rounds=4, resume=True)
    assert progresses == [0, 0.25, 0.5, 0.5, 0.75]
    initial, _, interrupted, resumed, _ = weights
    assert all(np.array_equal(interrupted[name], resumed[name]) for name in resumed)
    assert not all(np.array_equal(initial[name], resumed[name]) for name in resumed)
    assert list(tmp_path.iterdir()) == [out]
    assert load_controller(out).kind == "learned"
