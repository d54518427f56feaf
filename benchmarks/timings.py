"""Every command, every environment and `attach`, timed from the start of its process to the end.

python benchmarks/timings.py --out DIR                         the whole table, in Markdown
python benchmarks/timings.py --out DIR ramps '*/large/study'   rows by name, pattern or prefix

Each row has a cache that holds only compiled kernels, so it compiles its scenario and tunes its
baselines again. A row that had to compile is run again. It needs Linux, and uses one core.
"""

import argparse
import json
import os
import re
import resource
import signal
import subprocess
import sys
import tempfile
import time
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.request import ProxyHandler, Request, build_opener

from rightofway.scenario.config import read_config
from rightofway.scenario.launch import build_sumo_command
from rightofway.storage.files import get_cache_directory

# Built-in scenarios, at sizes that were not used to choose any default.
INPUTS = {
    "signals/small": "corridor --signals 2",
    "signals/large": "grid --rows 7 --columns 7 --turn-share 0.2 --entry-veh-h 400",
    "ramps/small": "motorway --ramps 1",
    "ramps/large": "motorway --ramps 12",
    "vehicles/small": "ring --vehicles 15 --length-m 180",
    "vehicles/large": "highway --vehicles 300 --length-m 5000",
    "driving/small": "town --blocks 2",
    "driving/large": "town --blocks 6",
}
ENVIRONMENTS = {
    "signals": "Signal-v0",
    "ramps": "RampMeter-v0",
    "vehicles": "Highway-v0",
    "driving": "Emergency-v0",
}
RUN_S, TRAINING_WINDOW_S, SEED = 600, 60, 1
COMMAND = sys.executable, "-m", "rightofway"

# These two scripts stand for user programs, so they import nothing from this module.
STEP_SCRIPT = """
import json, sys, time
import gymnasium, rightofway

name, options = "rightofway/" + sys.argv[1], json.loads(sys.argv[2])

def measure_rate(env, get_action):
    start_s, steps = time.process_time(), 0
    while time.process_time() < start_s + 0.2:
        ended = env.step(get_action())[2:4]
        steps += getattr(env, "num_envs", 1)
        if env is single and any(ended):
            env.reset()
    return f"{steps / (time.process_time() - start_s):,.0f}"

single = gymnasium.make(name, **options)
single.reset(seed=1)
single.step(single.action_space.sample())
ready_s = time.process_time()
batch = gymnasium.make_vec(name, 16, **options)
batch.reset(seed=1)
batch.step(batch.action_space.sample())
rates = (measure_rate(env, env.action_space.sample) for env in (single, batch))
print("First step at {:.1f} s. {} steps a second, and {} in a batch of 16".format(ready_s, *rates))
"""
ATTACH_SCRIPT = """
import json, sys, time
import libsumo, rightofway

libsumo.start(sys.argv[3:])
control = rightofway.attach(sys.argv[1], libsumo, **json.loads(sys.argv[2]))
control.step()
ready_s, end_s, steps = time.process_time(), libsumo.simulation.getEndTime(), 0
while libsumo.simulation.getTime() < end_s:
    libsumo.simulationStep()
    control.step()
    steps += 1
step_ms = 1000 * (time.process_time() - ready_s) / steps
print(f"First step at {ready_s:.1f} s, then {step_ms:.2f} ms each with SUMO's")
"""


class Timing(NamedTuple):
    wall_s: float
    cpu_s: float
    output: str


def get_children_cpu_s():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def measure_process(*command, wait_until=None):
    """Time `command`. With `wait_until(process)`, time until that returns, and then interrupt."""
    kernels = get_cache_directory("kernels").absolute()
    compiled = set(kernels.rglob("*.nbc"))
    with tempfile.TemporaryDirectory() as cache:
        Path(cache, "kernels").symlink_to(kernels)
        start_s, start_cpu_s, ready_s = time.monotonic(), get_children_cpu_s(), None
        env = os.environ | {"RIGHTOFWAY_CACHE": cache}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(list(map(str, command)), env=env, **pipes) as process:
            if wait_until:
                try:
                    wait_until(process)
                    ready_s = time.monotonic()
                finally:
                    process.send_signal(signal.SIGINT)
            output, error_output = process.communicate()
        timing = Timing(
            (ready_s or time.monotonic()) - start_s, get_children_cpu_s() - start_cpu_s, output
        )
    if process.returncode and not wait_until:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{error_output}")
    return (
        measure_process(*command, wait_until=wait_until)
        if set(kernels.rglob("*.nbc")) - compiled
        else timing
    )


def measure_cli(*command, wait_until=None):
    return measure_process(*COMMAND, *command, wait_until=wait_until)._replace(output="")


def measure_environment_steps(name, **options):
    return measure_process(sys.executable, "-c", STEP_SCRIPT, name, json.dumps(options))


class InputBenchmark:
    """The rows of one input. A row first creates the scenario or controller if it is missing."""

    def __init__(self, name, out):
        self.task, self._builder_arguments, self._out = (
            name.partition("/")[0],
            INPUTS[name].split(),
            out / name,
        )
        self._task_options = {"trips": 1} if self.task == "driving" else {}
        self._options = [
            word for key, value in self._task_options.items() for word in (f"--{key}", value)
        ]

    def list_rows(self):
        rows = [self.measure_build, self.measure_train, self.measure_study, self.measure_evaluate]
        rows += [self.measure_falsify] * (self.task in ("signals", "ramps"))
        rows += [self.measure_film] * (self.task == "driving")
        return [*rows, self.measure_view, self.measure_environment, self.measure_attach]

    @property
    def _scenario(self):
        if not (file := self._out / "build" / "scenario.sumocfg").exists():
            self.measure_build()
        return file

    @property
    def _controller(self):
        if not (file := self._out / "train" / "controller.safetensors").exists():
            self.measure_train()
        return file

    def _get_output_options(self, directory):
        return "--out", self._out / directory, "--overwrite"

    def _measure_short_command(self, name, *command):
        return measure_cli(
            name,
            self._scenario,
            "--seconds",
            TRAINING_WINDOW_S,
            *command,
            *self._get_output_options(name),
        )

    def _build_sumo_command(self):
        return build_sumo_command(read_config(self._scenario), SEED, self._out)

    def measure_peer(self, row):
        """Return the CPU seconds of `sumo` on the same run, if `row` is a single SUMO run."""
        is_one_run = row in (self.measure_evaluate, self.measure_attach) and self.task != "driving"
        return measure_process(*self._build_sumo_command()).cpu_s if is_one_run else None

    def measure_build(self):
        return measure_cli(
            "build",
            *self._builder_arguments,
            "--seconds",
            RUN_S,
            *self._get_output_options("build"),
        )

    def measure_train(self):
        return self._measure_short_command("train", "--steps", 1, *self._options)

    def measure_study(self):
        return self._measure_short_command("study", "--steps", 1, *self._options)

    def measure_evaluate(self):
        arguments = "--controller", self._controller, "--seeds", SEED
        return measure_cli("evaluate", self._scenario, *arguments, *self._options)

    def measure_falsify(self):
        return self._measure_short_command(
            "falsify", "--controller", self._controller, "--minutes", 0.01
        )

    def measure_film(self):
        arguments = "--controller", self._controller
        return measure_cli(
            "film", self._scenario, *arguments, *self._get_output_options("film.gif")
        )

    def measure_view(self):
        def wait_for_first_frame(process):
            address = re.search(r"http://\S+", process.stdout.readline())[0]
            start = {"scenario": str(self._scenario), "seed": SEED, "is_monitored": True}
            for path, payload in {
                "": None,
                "start": start,
                "map": None,
                "advance": {"seconds": 1},
            }.items():
                body = payload and json.dumps(payload).encode()
                headers = {"Content-Type": "application/json"}
                build_opener(ProxyHandler({})).open(Request(address + path, body, headers)).read()

        arguments = "--controller", self._controller, "--port", 0, "--no-browser"
        return measure_cli("view", self._scenario, *arguments, wait_until=wait_for_first_frame)

    def measure_environment(self):
        return measure_environment_steps(ENVIRONMENTS[self.task], scenario=str(self._scenario))

    def measure_attach(self):
        arguments = self._controller, json.dumps({"trips": 100} if self._task_options else {})
        return measure_process(
            sys.executable, "-c", ATTACH_SCRIPT, *arguments, *self._build_sumo_command()
        )


def build_rows(out):
    """Return, by row name, the functions that time the row and its peer."""
    rows = {"help": (partial(measure_cli, "--help"), None)}
    for name in INPUTS:
        benchmark = InputBenchmark(name, out)
        rows |= {
            f"{name}/{row.__name__.removeprefix('measure_')}": (
                row,
                partial(benchmark.measure_peer, row),
            )
            for row in benchmark.list_rows()
        }
    rows["racing/race"] = partial(measure_cli, "race", "--steps", 1), None
    rows["racing/environment"] = partial(measure_environment_steps, "Racetrack-v0"), None
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=["*"])
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    rows, selected = build_rows(arguments.out.absolute()), set()
    for pattern in arguments.list_rows:
        matches = {name for name in rows if fnmatch(name, pattern) or fnmatch(name, f"{pattern}/*")}
        if not matches:
            parser.error(f"no row is named {pattern}; they are {', '.join(rows)}")
        selected |= matches
    # Otherwise a row would start more workers, and cost more, on a larger machine.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    print("| Row | Wall (s) | CPU (s) | Times `sumo`'s CPU | Of which |\n|---|---|---|---|---|")
    for name, (row, peer) in rows.items():
        if name in selected:
            (wall_s, cpu_s, note), peer_s = row(), peer and peer()
            ratio = f"{cpu_s / peer_s:.1f}" if peer_s else ""
            print(f"| {name} | {wall_s:.1f} | {cpu_s:.1f} | {ratio} | {note.strip()} |", flush=True)


if __name__ == "__main__":
    main()
