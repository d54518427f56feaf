"""The emergency driver's results that no single command reports.

python benchmarks/driving.py speed [--peer PYTHON]    beside highway-env, installed for that Python
python benchmarks/driving.py learners SCENARIO        DQN, SAC and PPO, as the paper compares them
python benchmarks/driving.py network SCENARIO         training steps of the paper's full-size CNN
python benchmarks/driving.py baseline SCENARIO        `plan` against SUMO's own driver
python benchmarks/driving.py rewards TRACK            the paper's three DeepRacer rewards
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import fmean

import gymnasium
import jax
import numpy as np

import rightofway
from rightofway.cluster.local_pool import Pool
from rightofway.scenario.builders import Town, build
from rightofway.scenario.launch import SumoSimulation
from rightofway.scenario.network import ROAD
from rightofway.tasks.base.task_spec import TrainingConfig, split_options
from rightofway.tasks.driving.config import DrivingConfig
from rightofway.tasks.driving.presets import get_preset_settings
from rightofway.tasks.driving.simulation import dynamics
from rightofway.tasks.driving.simulation.backend import TripRequest
from rightofway.tasks.driving.task import DrivingTask
from rightofway.tasks.racing.race import race
from rightofway.tasks.racing.rewards import PAPER_REWARDS, PROGRESS_REWARD

TIMED_S, BLOCK_STEPS, VALIDATION_COUNT = 4.0, 20, 20
# highway-env runs in one process, with the same 20 vehicles and 5 decisions per second.
PEER_SCRIPT = """
import time, gymnasium, highway_env
image = {"type": "GrayscaleObservation", "observation_shape": (300, 300), "stack_size": 1,
         "weights": [0.3, 0.6, 0.1]}
for extra in ({}, {"observation": image}):
    config = {"vehicles_count": 20, "policy_frequency": 5, "simulation_frequency": 10, **extra}
    env = gymnasium.make("highway-fast-v0", config=config)
    env.reset(seed=0)
    steps, start_s = 0, time.process_time()
    while time.process_time() - start_s < 3:
        steps += 1
        if any(env.step(env.action_space.sample())[2:4]):
            env.reset()
    print(steps / (time.process_time() - start_s))
"""


def measure_step_rates(count: int, **options: object) -> tuple[float, ...]:
    """Measure steps under random actions, including resets.

    Return steps per second, the same for the fastest block, steps per CPU-second, and the mean
    number of other vehicles.
    """
    rng = np.random.default_rng(0)
    with closing(gymnasium.make_vec("rightofway/Emergency-v0", count, **options)) as envs:
        envs.reset(seed=0)
        actions = np.array([envs.action_space.sample() for _ in range(100)])
        for action in actions:
            envs.step(action)
        block_times_s, start_cpu_s = [], time.process_time()
        while sum(block_times_s) < TIMED_S:
            start_s = time.perf_counter()
            for action in rng.choice(actions, BLOCK_STEPS):
                envs.step(action)
            block_times_s.append(time.perf_counter() - start_s)
        steps, cpu_s = count * BLOCK_STEPS, time.process_time() - start_cpu_s
        egos = envs.unwrapped.batch_env.backend.egos
        vehicles = egos["vehicle_s"].sum() / egos["time_s"].sum()
        return (
            steps / fmean(block_times_s),
            steps / min(block_times_s),
            steps * len(block_times_s) / cpu_s,
            vehicles,
        )


def run_speed_benchmark(arguments: argparse.Namespace) -> None:
    process = subprocess.run([arguments.peer, "-c", PEER_SCRIPT], capture_output=True, text=True)
    if process.returncode:
        sys.exit(f"highway-env did not run: {process.stderr.splitlines()[-1]}")
    vector, image = map(float, process.stdout.split()[-2:])
    print(f"highway-env: {vector:,.0f} steps and {image:,.0f} frames a CPU-second")
    with tempfile.TemporaryDirectory() as directory:
        town = rightofway.load_scenario(build(Town(blocks=2, density_veh_km=11), Path(directory)))
        for name, peer, count, options in (
            ("vector, continuous", vector, 512, {}),
            ("the same with more environments", vector, 1024, {}),
            ("vector, guided", vector, 512, {"controls": "guided"}),
            ("vector, the paper's 28", vector, 512, {"controls": "paper"}),
            ("300 x 300", image, 16, {"observation": "image", "controls": "guided"}),
        ):
            wall, best, cpu, vehicles = measure_step_rates(count, scenario=town, **options)
            print(
                f"{name}: {wall:,.0f} a second ({best:,.0f} at best), {cpu:,.0f} a CPU-second "
                f"({cpu / peer:,.0f} times highway-env), with {vehicles:.0f} other vehicles"
            )


def create_trainer(scenario: str, preset: str | None, algo: str, **overrides: object):
    config_options, other_options = split_options(
        DrivingConfig, get_preset_settings(preset, algo) | overrides
    )
    training_options = {
        name: value for name, value in other_options.items() if name != "no_fallback"
    }
    task = DrivingTask(rightofway.load_scenario(scenario), DrivingConfig(**config_options))
    return task, task.create_trainer(TrainingConfig(**training_options), Pool())


def run_learners_benchmark(arguments: argparse.Namespace) -> None:
    """Train from random weights for equal CPU time, with no guide or fallback.

    A learner has converged at the first validation with 90% of its best gain in reward.
    """
    for algo in arguments.algos:
        controls = arguments.controls or ("paper-brake" if algo == "dqn" else "continuous")
        task, trainer = create_trainer(arguments.source, None, algo, controls=controls)
        curve, elapsed_s = [], 0.0
        for validation in range(VALIDATION_COUNT + 1):
            while elapsed_s < arguments.cpu_s * validation / VALIDATION_COUNT:
                start_s = time.process_time()
                trainer.train_iteration(elapsed_s / arguments.cpu_s)
                elapsed_s += time.process_time() - start_s
            driver = trainer.get_controller()
            (run,) = task.create_evaluator(driver)([2001], None)
            curve.append((run.metrics["trip_reward"], trainer.steps, elapsed_s, driver))
        best = max(curve, key=lambda row: row[0])
        threshold = best[0] - 0.1 * (best[0] - curve[0][0])
        _, steps, cpu_s, _ = next(row for row in curve if row[0] >= threshold)
        results = rightofway.evaluate(task.scenario, [best[3]], trips=arguments.trips)
        means = {name: fmean(values) for name, values in results["controllers"]["learned"].items()}
        print(
            f"{algo}: converged in {steps:,} of {trainer.steps:,} steps ({cpu_s:.0f} CPU-s). In "
            f"SUMO: reward {means['trip_reward']:.1f}, {means['trip_s']:.1f} s to the target, "
            f"{means['arrived']:.0%} arrive, {means['collided']:.0%} collide",
            flush=True,
        )


def run_network_benchmark(arguments: argparse.Namespace) -> None:
    _, trainer = create_trainer(arguments.source, "paper", "dqn")
    before = trainer.get_controller().agent.act.weights
    trainer.train_iteration(0.0)  # fills the replay buffer, and compiles
    steps, start_s, start_cpu_s = trainer.steps, time.perf_counter(), time.process_time()
    losses = [trainer.train_iteration(0.0)["q_loss"] for _ in range(10)]
    elapsed_s, cpu_s = time.perf_counter() - start_s, time.process_time() - start_cpu_s
    after = trainer.get_controller().agent.act.weights
    changed = sum(not np.array_equal(before[name], after[name]) for name in before)
    print(
        f"On {jax.default_backend()}: {elapsed_s / 10:.2f} s ({cpu_s / 10:.2f} CPU-s) for each "
        f"update of 64, with its {(trainer.steps - steps) / 10:.0f} steps. The loss is "
        f"{fmean(losses):.3f}, and {changed} of {len(before)} arrays changed."
    )
    replay = trainer._learner._replay
    while replay.steps < 5000:
        replay._collect_block(lambda batch: np.zeros(len(batch.masks), int))
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    memory_gb = sum(array.nbytes for array in replay._buffer._ring) / 1e9
    print(f"A full replay buffer takes {memory_gb:.1f} GB, and the process {peak_gb:.1f} GB.")


def run_sumo_driver(config, trips: list, seed: int, outputs: Path | None) -> list[float]:
    """Return the trip times of a SUMO vehicle with the ambulance's length and acceleration."""
    with closing(SumoSimulation(config, seed, outputs, ["--step-length", "0.2"])) as simulation:
        sumo, times_s = simulation.sumo, []
        sumo.vehicletype.copy("DEFAULT_VEHTYPE", "van")
        sumo.vehicletype.setLength("van", dynamics.LENGTH_M)
        sumo.vehicletype.setAccel("van", 3.5)
        sumo.vehicletype.setImperfection("van", 0.0)
        sumo.vehicletype.setSpeedDeviation("van", 0.0)
        sumo.simulationStep(200)
        for index, (edges, from_m, to_m) in enumerate(trips):
            sumo.route.add(name := f"van{index}", edges)
            sumo.vehicle.add(name, name, "van", departPos=from_m, arrivalPos=to_m, arrivalSpeed="2")
            while name not in sumo.simulation.getDepartedIDList():
                sumo.simulationStep()
            start_s = sumo.simulation.getTime()
            while name not in sumo.simulation.getArrivedIDList():
                sumo.simulationStep()
            times_s.append(sumo.simulation.getTime() - start_s)
        return times_s


def run_baseline_benchmark(arguments: argparse.Namespace) -> None:
    task = DrivingTask(rightofway.load_scenario(arguments.source), DrivingConfig())
    network, futures = task.scenario.network, []
    for seed in range(101, 111):
        trips = []
        for index in range(arguments.trips):
            legs = task.driving_map.dispatcher.sample_route(
                np.random.default_rng(TripRequest(seed, index))
            )
            lanes = network.lanes[legs["first_lane"]]
            edges = [network.edge_ids[edge] for edge in lanes["edge"][lanes["kind"] == ROAD]]
            front_m = legs["from_m"][0] + dynamics.HALF_LENGTH_M
            trips.append((edges, f"{front_m:.1f}", f"{legs['to_m'][-1]:.1f}"))
        futures.append(Pool().submit(run_sumo_driver, task.scenario.config, trips, seed))
    sumo_s = fmean(fmean(future.result()) for future in futures)
    results = rightofway.evaluate(task.scenario, ["plan"], task="driving", trips=arguments.trips)
    print(f"plan {fmean(results['controllers']['plan']['trip_s']):.1f} s, SUMO's {sumo_s:.1f} s")


def run_rewards_benchmark(arguments: argparse.Namespace) -> None:
    for name in (*PAPER_REWARDS, PROGRESS_REWARD):
        results = race(arguments.source, reward=name, steps=arguments.steps)
        lap = f"{results['lap_s']:.2f} s" if results["lap_s"] else "no lap"
        print(f"{name}: {results['completed']:.1%} completed, {lap}", flush=True)


if __name__ == "__main__":
    commands = {
        "speed": run_speed_benchmark,
        "learners": run_learners_benchmark,
        "network": run_network_benchmark,
        "baseline": run_baseline_benchmark,
        "rewards": run_rewards_benchmark,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=commands)
    parser.add_argument("source", nargs="?", default="town")
    parser.add_argument("--peer", default=sys.executable)
    parser.add_argument("--controls", help="by default paper-brake for DQN, or else continuous")
    parser.add_argument("--algos", nargs="+", default=("dqn", "sac", "ppo"))
    parser.add_argument("--cpu-s", type=float, default=90.0)
    parser.add_argument("--trips", type=int, default=20)
    parser.add_argument("--steps", type=int, default=2_000_000)
    arguments = parser.parse_args()
    commands[arguments.command](arguments)
