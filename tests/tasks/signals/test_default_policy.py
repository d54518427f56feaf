import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from scenario_fixtures import BUSY_FLOWS, build_crossroads

import rightofway
from rightofway import InputError
from rightofway.cli import main
from rightofway.cluster.local_pool import Pool
from rightofway.engine.twin.simulator import Twin
from rightofway.engine.twin.step import advance_simulation
from rightofway.jit.decorators import is_cached
from rightofway.learn import pooled_network
from rightofway.learn.common import advantages
from rightofway.learn.common.rollout_buffer import (
    FIRST_HINDSIGHT_FEATURE,
    create_rollout_buffer,
    select_rows,
)
from rightofway.storage import formats
from rightofway.tasks.api import load_controller
from rightofway.tasks.base.task import create_baseline
from rightofway.tasks.base.task_spec import TrainingConfig
from rightofway.tasks.signals.config import PRETRAINED_FILE, SignalConfig
from rightofway.tasks.signals.evaluation import run_in_twin
from rightofway.tasks.signals.policy.buffers import FEATURE_COUNT, HIDDEN_SIZE
from rightofway.tasks.signals.runtime.control_step import apply_control, update_sensors
from rightofway.tasks.signals.task import SignalTask
from rightofway.tasks.signals.training import parallel_compilation, ppo_trainer
from rightofway.tasks.signals.training.episode_sampler import EpisodeSampler
from rightofway.tasks.signals.training.rollout_kernel import collect_rollout
from rightofway.tasks.signals.training.rollout_worker import (
    RewardAssignment,
    RolloutWorker,
    allocate_rollout_buffer,
)


@pytest.fixture(scope="module")
def rollout(grid_twin):
    rng, episode_sampler = np.random.default_rng(0), EpisodeSampler(grid_twin, SignalConfig(), None)
    signals = episode_sampler.signals
    weights = ppo_trainer.extract_shared_weights(load_controller("pretrained"), rng) | {
        "own.linear": rng.normal(0, 0.1, (len(signals.programs), FEATURE_COUNT)),
        "own.options": rng.normal(0, 0.5, len(signals.tables.rules.stage_offsets)),
        "own.parts": rng.normal(0, 0.2, (len(signals.approach_lanes), HIDDEN_SIZE)),
    }
    buffer, worker = (
        allocate_rollout_buffer([episode_sampler], 4000),
        RolloutWorker(RewardAssignment(episode_sampler), [1], 0.0),
    )
    segments, _ = worker.collect_rollout(
        ppo_trainer.build_controller_params(signals, weights), 2.0, 0.97, buffer, slice(0, 4000)
    )
    return weights, select_rows(buffer, slice(0, segments[-1].rows.stop))


def test_the_compiled_network_agrees_with_jax(rollout):
    weights, buffer = rollout
    is_allowed = np.isfinite(buffer.scores)
    jax_scores = np.asarray(pooled_network.compute_scores(weights, buffer))
    np.testing.assert_allclose(
        buffer.scores[is_allowed], jax_scores[is_allowed], atol=0.02, rtol=2e-3
    )
    assert buffer.scores[is_allowed].std() > 1


def test_rollouts_sample_actions_from_the_softmax(rollout):
    _, buffer = rollout
    odds = np.exp((buffer.scores - buffer.scores.max(1, keepdims=True)) / 2.0)
    expected = float((1 - 1 / odds.sum(1)).sum())
    assert expected > 50
    assert (buffer.selected_options != buffer.scores.argmax(1)).sum() == pytest.approx(
        expected, abs=4 * expected**0.5
    )


def test_advantages_use_the_decision_times_of_each_agent():
    buffer, next_indices, latest_indices = (
        create_rollout_buffer(5, 1, 1, 2, 1),
        np.zeros(5, int),
        np.zeros(2, int),
    )
    buffer.agents[:], buffer.times_s[:] = [0, 1, 0, 1, 0], [0, 0, 1, 2, 3]
    buffer.time_loss_s[:], buffer.cumulative_arrivals[:] = [0, 0, 4, 8, 2], [0, 0, 2, 0, 6]
    advantages.link_decisions(buffer, 0.5, latest_indices, next_indices)
    assert next_indices.tolist() == [2, 3, 4, -1, -1]
    assert buffer.critic_features[:, FIRST_HINDSIGHT_FEATURE] == pytest.approx(
        [0.4, 0, 0.4, 0, 0.4]
    )  # a constant 2 arrivals per second
    local_advantages, shared_advantages = np.zeros((2, 5))
    advantages.compute_gae(
        buffer, next_indices, np.full(5, -4, np.float32), 0.5, 1.0, local_advantages
    )
    assert local_advantages.tolist() == [
        4 - 4 - 0.5 * (2 + 0.25 * 4),
        4 - 8 - 0.25 * 4,
        4 - 2 - 0.25 * 4,
        0,
        0,
    ]
    advantages.add_neighbour_advantages(
        buffer,
        np.array([[1], [0]]),
        np.array([[0.5], [0.0]]),
        local_advantages,
        latest_indices,
        shared_advantages,
    )
    assert shared_advantages.tolist() == [
        local_advantages[0] + local_advantages[1] / 2,
        local_advantages[1],
        local_advantages[2] + local_advantages[1] / 2,
        0,
        0,
    ]


def test_pretrained_beats_the_classical_controllers_with_no_training(tmp_path):
    names = ["plan", "actuated", "gap-out", "pretrained"]
    results = rightofway.evaluate(
        build_crossroads(tmp_path, BUSY_FLOWS, lanes=2, seconds=900), names, seeds=[1]
    )
    delays_s = {name: metrics["delay_s"][0] for name, metrics in results["controllers"].items()}
    assert min(delays_s, key=delays_s.get) == "pretrained"
    assert not results["faults"]["pretrained"]
    assert results["fallbacks"]["pretrained"] == "gap-out"


def test_the_policy_learns_from_random_weights_and_round_trips_through_a_file(grid, tmp_path):
    task = SignalTask(grid, SignalConfig())
    trainer = task.create_trainer(TrainingConfig(init="random", seed=3), Pool())

    def measure_delay_s(controller):
        return run_in_twin(task.twin, controller, [1])[0].metrics["delay_s"]

    initial_delay_s = measure_delay_s(trainer.get_controller())
    for iteration in range(60):
        trainer.train_iteration(iteration / 60)
    trainer.close()
    learned = trainer.get_controller()
    assert measure_delay_s(learned) < min(
        0.8 * initial_delay_s, measure_delay_s(create_baseline(task, "plan"))
    )
    learned.save(path := tmp_path / "controller.safetensors")
    assert measure_delay_s(load_controller(path)) == measure_delay_s(learned)
    assert np.abs(load_controller(path).parameters["lane_biases"]).max() > 0

    learned.with_parameters({"net/head": np.zeros(3)}).save(path)
    with pytest.raises(InputError, match="'net/head' has shape"):
        load_controller(path)


def test_pretrain_writes_the_same_format_as_the_bundled_file(tmp_path):
    arguments = [
        "pretrain",
        "--districts",
        "2",
        "--rounds",
        "3",
        "--out",
        str(tmp_path / "pretrained"),
    ]
    with pytest.raises(SystemExit, match=r"^0$"):
        main(arguments)
    created, bundled = (
        formats.load_tensors(path, "signals") for path in (tmp_path / "pretrained", PRETRAINED_FILE)
    )
    assert created[0] == bundled[0]
    assert {name: tensor.shape for name, tensor in created[1].items()} == {
        name: tensor.shape for name, tensor in bundled[1].items()
    }
    assert created[1]["net/head"].any()
    with pytest.raises(SystemExit, match="exists already"):
        main(arguments)


def test_an_episode_with_one_decision_causes_no_update(tmp_path):
    twin = Twin(rightofway.load_scenario(build_crossroads(tmp_path, BUSY_FLOWS), seconds=2))
    critic = formats.extract_key_prefix(
        "critic", formats.load_tensors(PRETRAINED_FILE, "signals")[1]
    )
    episode_sampler, initial_controller = (
        EpisodeSampler(twin, SignalConfig(), None),
        load_controller("pretrained"),
    )
    trainer = ppo_trainer.SignalPpoTrainer(
        episode_sampler, initial_controller, critic, 10.0, TrainingConfig()
    )
    assert [trainer.train_iteration(0.0) for _ in range(3)] == [{}] * 3
    trainer.close()


def test_a_controller_for_some_signals_is_a_valid_init_only_for_those(grid, tmp_path):
    single_signal_config, path = (
        SignalConfig(signals=grid.programs[0].signal),
        tmp_path / "one.safetensors",
    )
    SignalTask(grid, single_signal_config).create_trainer(
        TrainingConfig(), Pool()
    ).get_controller().save(path)
    trainer = SignalTask(grid, single_signal_config).create_trainer(
        TrainingConfig(init=str(path)), Pool()
    )
    assert "entropy" in [trainer.train_iteration(0.0) for _ in range(2)][1]
    trainer.close()
    with pytest.raises(InputError, match=f"trained for only {single_signal_config.signals}"):
        SignalTask(grid, SignalConfig()).create_trainer(TrainingConfig(init=str(path)), Pool())


_COUNT_SIGNATURES_SCRIPT = """
from rightofway import load_scenario
from rightofway.learn.common.advantages import add_neighbour_advantages, compute_gae, link_decisions
from rightofway.tasks.base.task_spec import TrainingConfig
from rightofway.tasks.signals.training.rollout_kernel import collect_rollout
from rightofway.tasks.signals.config import SignalConfig
from rightofway.tasks.signals.task import SignalTask
from rightofway.cluster.local_pool import Pool

task = SignalTask(load_scenario("grid", seconds=600), SignalConfig())
trainer = task.create_trainer(TrainingConfig(), Pool())
kernels = collect_rollout, link_decisions, compute_gae, add_neighbour_advantages
for _ in range(2):
    print(trainer.steps > 0, [len(kernel.signatures) for kernel in kernels])
    trainer.train_iteration(0.0), trainer.train_iteration(0.0)
trainer.close()
"""


def test_training_kernels_are_compiled_before_the_budget_starts():
    stdout = subprocess.check_output([sys.executable, "-c", _COUNT_SIGNATURES_SCRIPT], text=True)
    assert stdout.splitlines() == ["False [1, 1, 1, 1]", "True [1, 1, 1, 1]"]


def test_a_first_run_compiles_just_the_kernels_that_a_training_calls(monkeypatch, tmp_path):
    monkeypatch.setattr(parallel_compilation, "is_cached", lambda _: False)
    compiler = parallel_compilation._KernelCompiler(load_controller("pretrained"))
    for compile_part in (
        compiler.compile_engine,
        compiler.compile_control,
        compiler.compile_evaluation,
        compiler.compile_rollout,
    ):
        compile_part()
    kernels = advance_simulation, update_sensors, apply_control, collect_rollout
    signatures = [list(kernel.signatures) for kernel in kernels]
    task = SignalTask(
        rightofway.load_scenario(build_crossroads(tmp_path, BUSY_FLOWS, seconds=300)),
        SignalConfig(),
    )
    with closing(task.create_trainer(TrainingConfig(), Pool())) as trainer:
        trainer.train_iteration(0.0)
    assert all(signatures) and [kernel.signatures for kernel in kernels] == signatures
    assert is_cached(collect_rollout)
