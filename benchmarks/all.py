"""Reproduce every published result, by running the other benchmarks and the CLI in sequence.

python benchmarks/all.py DATA OUT [SECTION...] [--peer-python PATH] [--dry-run]

DATA holds the public data: scenarios/NAME/, maps/, tracks/, osm/ and counts/. What a section prints
goes to OUT/SECTION.txt, and its files to OUT/SECTION/, which must not exist yet. A section stops at
its first failed command, and the next section still runs. All sections together take hours.

The peer Python needs rightofway, highway-env, sumo-rl, stable-baselines3 and ray[rllib].
"""

import argparse
import shlex
import subprocess
import sys
import time
from pathlib import Path

import sumo

ROOT = Path(__file__).absolute().parents[1]
NETWORKS = "cologne1", "cologne8", "ingolstadt7", "ingolstadt21"
CONTROLLER_FILENAME = "controller.safetensors"


def get_public_scenario(name):
    return f"{{data}}/scenarios/{name}/{name}.sumocfg"


def list_training_commands(scenario, name, options, evaluation=""):
    """Return commands that train into directory `name` and compare the result with the plan."""
    return [
        f"rightofway train {scenario} {options} --out {{out}}/{name}",
        f"rightofway evaluate {scenario} --controller plan --controller "
        f"{{out}}/{name}/{CONTROLLER_FILENAME} " + evaluation,
    ]


def format_assurance_command(name, parts):
    """Return an `assurance.py` line for the controller that `signals.py delay` has trained."""
    controller = f"{{out}}/{name}/{CONTROLLER_FILENAME}"
    scenario = get_public_scenario(name)
    return f"assurance.py {parts} --scenario {scenario} --controller {controller} --out {{out}}"


# A line starts with `rightofway`, a script in this directory, or `peer` and a repository path.
SECTIONS = {
    "signals": [
        "signals.py delay --seeds 30 --data {data} --out {out}",
        "signals.py pretrained fidelity --data {data} --out {out}",
        *(f"twin.py {get_public_scenario(name)}" for name in NETWORKS),
        *(format_assurance_command(name, "cost overhead") for name in NETWORKS),
        format_assurance_command("cologne8", "broken"),
        format_assurance_command("ingolstadt21", "latency"),
        "signals.py pretrained --controllers gap-out --data {data} --out {out}",
    ],
    "numba": [f"numba_internals.py {get_public_scenario('cologne8')}"],
    "scale": ["signals.py scale --data {data} --out {out}"],
    "pretraining": ["rightofway pretrain --out {out}/pretrained.safetensors"],
    "monitor": ["assurance.py demands anomaly broken --out {out}"],
    "cities": [
        *list_training_commands("{data}/scenarios/acosta/run.sumocfg", "acosta", "--minutes 7"),
        *list_training_commands(
            "{data}/scenarios/doerpfeldstr/all_modes.sumocfg", "doerpfeldstr", "--minutes 2"
        ),
        *list_training_commands(
            "{game}/fokr_bs_demo.sumocfg", "fokr", "--minutes 2.5 --seconds 600", "--seconds 600"
        ),
    ],
    "sensing": [
        line
        for name in ("cologne8", "ingolstadt7")
        for kind in ("loops", "connected")
        for line in list_training_commands(
            get_public_scenario(name), f"{name}-{kind}", f"--minutes 1 --sensing {kind}"
        )
    ],
    "priority": ["priority.py --minutes 1.5 --out {out}"],
    "junction": ["paper.py --out {out}"],
    "from-scratch": [f"from_scratch.py {get_public_scenario('cologne1')} --out {{out}}"],
    "ramps": ["ramps.py compare stress agents scale adapt --out {out}", "twin.py motorway"],
    "fleets": ["fleets.py targets paper growth envs --peer-python {peer} --out {out}"],
    "driving": [
        "rightofway build opendrive {data}/maps/Town02.xodr --out {out}/town02",
        "rightofway build opendrive {data}/maps/Town01.xodr --out {out}/town01",
        "rightofway study {out}/town02/scenario.sumocfg --minutes 5 --out {out}/vector",
        f"rightofway evaluate {{out}}/town01/scenario.sumocfg --controller "
        f"{{out}}/vector/{CONTROLLER_FILENAME}",
        *list_training_commands(
            "{out}/town02/scenario.sumocfg",
            "image",
            "--preset image --no-brake-guard --no-fallback --minutes 30",
        ),
        "rightofway evaluate town --trips 5",
        "rightofway evaluate town --trips 5 --pre-emption",
        "driving.py baseline {out}/town02/scenario.sumocfg",
        "driving.py learners {out}/town02/scenario.sumocfg --controls paper-brake",
        "driving.py learners {out}/town02/scenario.sumocfg --algos sac ppo",
        "driving.py network {out}/town02/scenario.sumocfg",
        "driving.py speed --peer {peer}",
    ],
    "racing": [
        "rightofway race {data}/tracks/reInvent2019_track.npy --minutes 2",
        "driving.py rewards {data}/tracks/reInvent2019_track.npy",
    ],
    "learners": ["learners.py --paper", "peer benchmarks/learners.py"],
    "device": [
        "learners.py --network scorer --algos dqn ppo sac",
        "learners.py --network image --algos dqn ppo sac",
        "learners.py --network paper --algos dqn",
    ],
    "environments": [
        f"peer benchmarks/envs.py {get_public_scenario('cologne1')} "
        f"{get_public_scenario('cologne8')}"
    ],
    "rllib": [
        f"peer examples/rllib_signals.py {get_public_scenario('cologne1')} --algo {algo} --train-s "
        f"{seconds}"
        for algo, seconds in (("ppo", 25), ("dqn", 120), ("sac", 120))
    ],
    "builders": [
        *(
            f"rightofway evaluate {name} --controller plan --seeds 1-10"
            for name in ("junction", "corridor", "grid")
        ),
        "rightofway build osm {data}/osm/berlin.osm --guess-signals --out {out}/berlin",
        "rightofway evaluate {out}/berlin/scenario.sumocfg --controller plan --seeds 1-10",
        "rightofway build counts {data}/counts/GridSmart_demand.csv --out {out}/counts",
    ],
    "pages": [
        f"rightofway train {get_public_scenario('ingolstadt21')} --minutes 3 --out {{out}}/trained",
        f"report.py write {get_public_scenario('ingolstadt21')} "
        f"{{out}}/trained/{CONTROLLER_FILENAME} {{out}}/report",
        "report.py frames",
        "rightofway study grid --steps 400000 --seconds 600 --out {out}/grid",
        "report.py picture {out}/grid {out}/replay.png",
    ],
    "timings": ["timings.py --out {out}"],
}
# These commands report single-core results.
SINGLE_CORE_PREFIXES = "from_scratch.py", "peer benchmarks/"


def build_command(line, paths):
    """Split `line`, and then substitute `paths`, which may therefore contain spaces."""
    first, *rest = (token.format(**paths) for token in line.split())
    if first == "rightofway":
        command = [sys.executable, "-m", first, *rest]
    elif first == "peer":
        command = [paths["peer"], str(ROOT / rest[0]), *rest[1:]]
    else:
        command = [sys.executable, str(ROOT / "benchmarks" / first), *rest]
    return ["taskset", "-c", "0"] * line.startswith(SINGLE_CORE_PREFIXES) + command


def run_commands(commands, log_path):
    """Run `commands` until one fails. Return whether all succeeded."""
    with log_path.open("w") as log:
        for command in commands:
            print(f"$ {shlex.join(command)}", file=log, flush=True)
            start_s = time.monotonic()
            try:
                status = subprocess.run(command, stdout=log, stderr=log).returncode
            except OSError as error:
                status = error
            print(f"Ended with {status} after {time.monotonic() - start_s:.1f} s.\n", file=log)
            if status:
                return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("sections", nargs="*", help=f"by default all: {', '.join(SECTIONS)}")
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--dry-run", action="store_true", help="only list the commands")
    arguments = parser.parse_args()
    names, failed = list(dict.fromkeys(arguments.sections or SECTIONS)), []
    for name in names:
        if name not in SECTIONS:
            parser.error(f"no section is named {name}; they are {', '.join(SECTIONS)}")
        if (arguments.out / name).exists() and not arguments.dry_run:
            parser.error(f"{arguments.out / name} exists, and its controllers would be reused")
    if not (arguments.dry_run or arguments.data.is_dir()):
        parser.error(f"{arguments.data} is not a directory")
    game_directory = Path(sumo.SUMO_HOME, "tools", "game")
    paths = {"data": arguments.data, "peer": arguments.peer_python, "game": game_directory}
    for name in names:
        out = arguments.out / name
        commands = [build_command(line, paths | {"out": out}) for line in SECTIONS[name]]
        print(f"# {name}", flush=True)
        if arguments.dry_run:
            print(*map(shlex.join, commands), sep="\n")
            continue
        out.mkdir(parents=True)
        if not run_commands(commands, out.with_suffix(".txt")):
            failed.append(str(out.with_suffix(".txt")))
    if failed:
        sys.exit(f"Some commands failed. See {', '.join(failed)}")


if __name__ == "__main__":
    main()
