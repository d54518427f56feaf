"""Agent steps per CPU-second against sumo-rl, under random actions at a 5 s decision step.

pip install sumo-rl
python benchmarks/envs.py SCENARIO...
"""

import argparse
import os
import time
from collections.abc import Callable

import gymnasium
import numpy as np

import rightofway
from rightofway.scenario.loader import Scenario
from rightofway.scenario.tools import SUMO_HOME

DECISION_S = 5
ENV_COUNT = 64
rng = np.random.default_rng(0)


def measure_step_rate(run_episode: Callable[[int], int], episode_count: int) -> float:
    """Return agent steps per CPU-second, after a warm-up. `run_episode(seed)` returns its steps."""
    run_episode(0)
    start_s = time.process_time()
    return sum(map(run_episode, range(1, episode_count + 1))) / (time.process_time() - start_s)


def measure_sumo_rl_rate(scenario: Scenario) -> float:
    os.environ |= {"SUMO_HOME": str(SUMO_HOME), "LIBSUMO_AS_TRACI": "1"}
    from sumo_rl import SumoEnvironment

    config = scenario.config
    yellow_s = min(
        phase.duration_s
        for program in scenario.programs
        for phase in program.phases
        if "y" in phase.state
    )
    env = SumoEnvironment(
        net_file=config.options["net-file"],
        route_file=config.options["route-files"],
        begin_time=config.begin_s,
        num_seconds=config.end_s - config.begin_s,
        delta_time=DECISION_S,
        yellow_time=int(min(yellow_s, DECISION_S - 1)),  # sumo-rl's maximum
        sumo_warnings=False,
        additional_sumo_cmd="--no-step-log",
    )

    def run_episode(seed: int) -> int:
        env.reset(seed=seed)
        steps, done = 0, False
        while not done:
            actions = {name: int(rng.random() * env.action_spaces(name).n) for name in env.ts_ids}
            steps, done = steps + len(actions), env.step(actions)[2]["__all__"]
        return steps

    try:
        return measure_step_rate(run_episode, 2)
    finally:
        env.close()


def count_stages(scenario: Scenario) -> np.ndarray:
    env = rightofway.parallel_env(scenario)
    return np.array([observation.any(1).sum() for observation in env.reset()[0].values()])


def measure_vector_rate(scenario: Scenario) -> float:
    stages = np.tile(count_stages(scenario), ENV_COUNT)
    envs = gymnasium.make_vec("rightofway/Signal-v0", len(stages), scenario=scenario, signals="all")

    def run_episode(seed: int) -> int:
        envs.reset(seed=seed * ENV_COUNT)
        steps, done = 0, False
        while not done:
            steps, done = steps + len(stages), envs.step(rng.integers(stages))[3].all()
        return steps

    return measure_step_rate(run_episode, 2)


def measure_single_rate(scenario: Scenario) -> float:
    """Measure one simulation: `Signal-v0` for one signal, and `parallel_env` for several."""
    stages = count_stages(scenario)
    is_single_signal = len(stages) == 1
    env = (
        gymnasium.make("rightofway/Signal-v0", scenario=scenario)
        if is_single_signal
        else rightofway.parallel_env(scenario)
    )

    def run_episode(seed: int) -> int:
        env.reset(seed=seed)
        steps, done = 0, False
        while not done:
            actions = (rng.random(len(stages)) * stages).astype(int).tolist()
            ended = env.step(
                actions[0] if is_single_signal else dict(zip(env.agents, actions, strict=True))
            )[3]
            steps, done = steps + len(stages), ended if is_single_signal else all(ended.values())
        return steps

    return measure_step_rate(run_episode, 10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="+")
    for scenario in map(rightofway.load_scenario, parser.parse_args().scenarios):
        peer = measure_sumo_rl_rate(scenario)
        single = measure_single_rate(scenario)
        vector = measure_vector_rate(scenario)
        print(
            f"{scenario.config.name}: sumo-rl {peer:,.0f}; single {single:,.0f} "
            f"({single / peer:.0f} times); vector {vector:,.0f} ({vector / peer:.0f} times)"
        )


if __name__ == "__main__":
    main()
