import subprocess
import sys

import gymnasium
import libsumo
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from pettingzoo.test import parallel_api_test, parallel_seed_test
from scenario_fixtures import build_crossroads

import rightofway
from rightofway import InputError
from rightofway.tasks.signals.runtime.view import observe_cells

ID = "rightofway/Signal-v0"
SHORT = {"scenario": "grid", "seconds": 300}
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def run_episode(env, policy, seed=1):
    observation, info = env.reset(seed=seed)
    steps, truncated = [], False
    while not truncated:
        observation, reward, terminated, truncated, info = env.step(
            policy(observation, info["action_mask"])
        )
        assert not terminated
        steps.append((observation.tolist(), reward))
    return steps, info["metrics"]


def select_longest_queue(observation, mask):
    """Select the allowed stage that maximises the queue served minus the queue stopped."""
    return int(
        np.where(
            mask, (observation[:, 0] - observation[:, 16]) * (observation[:, 32] > 0), -9
        ).argmax()
    )


@pytest.mark.parametrize("engine", ["twin", "sumo"])
def test_gymnasiums_checker_passes(engine):
    with gymnasium.make(ID, engine=engine, render_mode="rgb_array", **SHORT) as env:
        check_env(env.unwrapped, skip_close_check=engine == "sumo")


@pytest.mark.parametrize("observation", ["levels", "cells"])
def test_gymnasiums_checker_passes_for_other_observations(observation):
    check_env(
        gymnasium.make(ID, observation=observation, reward="waiting", **SHORT).unwrapped,
        skip_render_check=True,
    )


@pytest.mark.parametrize("engine", ["twin", "sumo"])
def test_pettingzoos_checkers_pass(engine):
    env = rightofway.parallel_env("grid", engine=engine, seconds=100)
    parallel_api_test(env)
    assert env.possible_agents == ["A0", "A1", "B0", "B1"]
    env.close()
    if engine == "twin":
        parallel_seed_test(lambda: rightofway.parallel_env("grid", seconds=100))


def test_step_before_reset_raises_reset_needed():
    with pytest.raises(gymnasium.error.ResetNeeded):
        gymnasium.make(ID, **SHORT).unwrapped.step(0)


def test_rewards_and_delay_agree_between_engines():
    with gymnasium.make(ID, engine="sumo", **SHORT) as sumo:
        sumo_steps, sumo_metrics = run_episode(sumo, select_longest_queue)
    twin_steps, twin_metrics = run_episode(gymnasium.make(ID, **SHORT), select_longest_queue)
    assert len(twin_steps) == len(sumo_steps) == 60
    assert sum(reward for _, reward in twin_steps) == pytest.approx(
        sum(reward for _, reward in sumo_steps), rel=0.2
    )
    assert twin_metrics["delay_s"] == pytest.approx(sumo_metrics["delay_s"], rel=0.15)


def test_sumo_environments_are_isolated_from_each_other_and_from_libsumo(tmp_path):
    libsumo.start(["sumo", "-c", str(build_crossroads(tmp_path, {"we": 100})), "--no-step-log"])
    with (
        gymnasium.make(ID, engine="sumo", **SHORT) as first,
        gymnasium.make(ID, engine="sumo", **SHORT) as second,
    ):
        expected = run_episode(first, select_longest_queue)
        second.reset(seed=2)

        def step_other_env(observation, mask):
            second.step(1)
            return select_longest_queue(observation, mask)

        assert run_episode(first, step_other_env) == expected
    assert libsumo.simulation.getTime() == 0
    libsumo.close()


def test_the_vector_environment_equals_single_ones_and_resets_on_the_next_step():
    envs = gymnasium.make_vec(ID, num_envs=3, **SHORT)
    observations, infos = envs.reset(seed=7)
    steps = []
    for _ in range(60):
        actions = np.array(
            [
                select_longest_queue(*item)
                for item in zip(observations, infos["action_mask"], strict=True)
            ]
        )
        observations, rewards, _, truncated, infos = envs.step(actions)
        steps.append((observations[2].tolist(), rewards[2]))
    single, metrics = run_episode(gymnasium.make(ID, **SHORT), select_longest_queue, seed=9)
    assert steps == single
    assert truncated.all()
    assert infos["metrics"]["delay_s"][2] == metrics["delay_s"]
    observations, rewards, _, truncated, _ = envs.step(actions)
    assert not (rewards.any() or truncated.any())
    assert (observations == envs.reset()[0]).all()
    assert observations in envs.observation_space


def test_vector_reset_accepts_a_seed_list_and_a_reset_mask():
    list_seeded, int_seeded = (gymnasium.make_vec(ID, num_envs=2, **SHORT) for _ in range(2))
    first, _ = list_seeded.reset(seed=[8, 7])
    int_seeded.reset(seed=7)
    for _ in range(20):
        later, mirrored = (item.step(np.zeros(2, int))[0] for item in (list_seeded, int_seeded))
    assert (later == mirrored[::-1]).all()
    assert (later[0] != later[1]).any()
    observations, _ = list_seeded.reset(options={"reset_mask": np.array([True, False])})
    assert (observations == [first[0], later[1]]).all()
    with pytest.raises(InputError, match="must have 2 items"):
        list_seeded.reset(seed=[1])


def test_each_signal_of_a_vector_environment_has_its_own_reward():
    envs = gymnasium.make_vec(ID, num_envs=8, signals="all", **SHORT)
    envs.reset(seed=0)
    total = sum(envs.step(np.array([0, step // 2 % 2, 0, 0] * 2))[1] for step in range(18))
    assert total.reshape(2, 4).argmax(1).tolist() == [1, 1]  # the only one that serves both roads


def test_signals_that_no_agent_controls_keep_their_program():
    libsumo.start(
        ["sumo", "-c", str(rightofway.load_scenario("grid").config.path), "--no-step-log"]
    )
    control = rightofway.attach(rightofway.wrap_policy(lambda *_: 0, signals=["A0"]), libsumo)
    states_by_signal = {"A0": set(), "B1": set()}
    for _ in range(40):
        control.step()
        libsumo.simulationStep()
        for name, states in states_by_signal.items():
            states.add(libsumo.trafficlight.getRedYellowGreenState(name))
    libsumo.close()
    assert (len(states_by_signal["A0"]), len(states_by_signal["B1"])) == (1, 4)


def test_the_action_mask_follows_minimum_green_and_yellow():
    env = gymnasium.make(ID, decision_s=1, **SHORT)
    env.reset(seed=0)
    masks = [env.step(1)[4]["action_mask"].tolist() for _ in range(14)]
    # Five seconds of minimum green, three of yellow, and five of the next minimum green.
    assert masks == [[1, 0]] * 4 + [[1, 1]] + [[0, 1]] * 7 + [[1, 1]] * 2


def test_custom_observation_and_reward_functions_are_called():
    env = gymnasium.make(
        ID,
        observation=lambda view: [view.stage, view.time_s, len(view.lanes)],
        reward=lambda before, after: after.time_s - before.time_s,
        **SHORT,
    )
    steps, _ = run_episode(env, lambda *_: 1)
    assert steps[2] == ([1, 15, 4], 5.0)


def test_the_papers_config_has_80_cells_and_greens_of_10_s_after_4_s_of_yellow():
    times = []

    def record_observation(view):
        times.append(view.time_s)
        return observe_cells(view)

    env = gymnasium.make(
        ID, scenario="junction", observation=record_observation, decision_s=10, wait_for_green=True
    )
    assert (env.observation_space.shape, env.action_space.n) == ((80,), 4)
    env.reset(seed=0)
    for action in (0, 2, 2, 1):
        env.step(action)
    assert times[-4:] == [10, 24, 34, 48]


def test_an_external_policy_is_evaluated_behind_the_interlock():
    rng = np.random.default_rng(0)
    policies = {
        "longest_queue": rightofway.wrap_policy(select_longest_queue),
        "random": rightofway.wrap_policy(lambda *_: rng.integers(-5, 9), decision_s=1),
    }
    scenario = rightofway.load_scenario("grid", seconds=300)
    sumo, twin = (
        rightofway.evaluate(scenario, policies, engine=engine, seeds=[1])
        for engine in ("sumo", "twin")
    )
    assert sumo["faults"] == {"longest_queue": {}, "random": {}}
    assert twin["controllers"]["longest_queue"]["delay_s"] == pytest.approx(
        sumo["controllers"]["longest_queue"]["delay_s"], rel=0.15
    )


def test_render_shows_vehicles_and_signals():
    env = gymnasium.make(ID, render_mode="rgb_array", **SHORT)
    env.reset(seed=0)
    empty = env.render()
    for _ in range(10):
        env.step(0)
    colours = {tuple(pixel) for pixel in env.render().reshape(-1, 3)}
    assert (env.render() != empty).any()
    assert {(0, 170, 0), (220, 0, 0), (30, 30, 30)} <= colours


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"signals": "Z9"}, "signal 'Z9': there is none of that name among A0"),
        ({"signals": "all"}, "use rightofway.parallel_env"),
        ({"reward": "joy"}, "one of delay, waiting, queue"),
        ({"decision_s": 0.5}, "decision_s is 0.5"),
        ({"delta_time": 5}, "delta_time is not an option"),
    ],
)
def test_invalid_options_are_rejected_by_name(options, message):
    with pytest.raises(InputError, match=message):
        gymnasium.make(ID, **SHORT | options)


@pytest.mark.parametrize("order", ["rightofway, gymnasium", "gymnasium, rightofway"])
def test_the_environment_is_registered_in_either_order_of_import(order):
    code = f"import {order}; print({ID!r} in gymnasium.registry)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "True"
