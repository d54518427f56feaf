"""What each use of Numba's private API gains, as CPU time without it over CPU time with it.

python benchmarks/numba_internals.py SCENARIO
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time

import rightofway
from rightofway.engine import twin as twin_package
from rightofway.jit import decorators

RUN_COUNT = 100
DISABLERS = {
    "nothing": lambda: None,
    "unsigned row indices": lambda: setattr(twin_package, "UNSIGNED_ROW_INDICES", False),
    "no reference counts": lambda: decorators._OPTIONS.pop("_nrt"),
    "no machine code for inlined kernels": lambda: setattr(
        decorators, "KernelPipeline", decorators.EntryPipeline
    ),
    "one overload for all integers": lambda: setattr(
        decorators, "widen_integer_arguments", lambda dispatcher: dispatcher
    ),
}


def measure_twin(scenario_path, disabled):
    """Return the CPU seconds of compiling the twin, and of its fastest run."""
    DISABLERS[disabled]()
    from rightofway.engine.twin.simulator import Twin
    from rightofway.engine.twin.step import advance_simulation

    scenario = rightofway.load_scenario(scenario_path)
    twin = Twin(scenario)
    step_count = twin.network_model.count_steps(scenario.config.end_s - scenario.config.begin_s)
    times_s = []
    for _ in range(RUN_COUNT):
        state, start_s = twin.create_state(0), time.process_time()
        advance_simulation(twin.network_model, state, step_count)
        times_s.append(time.process_time() - start_s)
    return times_s[0], min(times_s)


def measure_with_empty_cache(scenario_path, disabled):
    with tempfile.TemporaryDirectory() as cache_directory:
        command = [sys.executable, __file__, scenario_path, "--disable", disabled]
        environment = os.environ | {"RIGHTOFWAY_CACHE": cache_directory}
        return json.loads(subprocess.check_output(command, env=environment))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario")
    parser.add_argument("--disable", choices=DISABLERS, help="measure just this, in this process")
    arguments = parser.parse_args()
    if arguments.disable:
        print(json.dumps(measure_twin(arguments.scenario, arguments.disable)))
        return
    default_compile_s, default_run_s = measure_with_empty_cache(arguments.scenario, "nothing")
    for name in list(DISABLERS)[1:]:
        compile_s, run_s = measure_with_empty_cache(arguments.scenario, name)
        print(
            f"Without {name}: compiling {compile_s / default_compile_s:.2f} times, "
            f"running {run_s / default_run_s:.2f} times",
            flush=True,
        )


if __name__ == "__main__":
    main()
