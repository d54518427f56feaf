"""The task in examples/custom_task, registered by the entry point in its pyproject.toml."""

import json
import os
import re
import subprocess
import sys
import tomllib

import pytest
from safetensors.numpy import load_file
from scenario_fixtures import CHECKOUT_DIRECTORY

EXAMPLE_DIRECTORY = CHECKOUT_DIRECTORY / "examples" / "custom_task"
PROJECT = tomllib.loads((EXAMPLE_DIRECTORY / "pyproject.toml").read_text())["project"]
ATTACH_SCRIPT = """
import json, sys
import libsumo, rightofway

def get_limits():
    return [libsumo.lane.getMaxSpeed(lane) for lane in libsumo.lane.getIDList()]

libsumo.start(["sumo", "-c", sys.argv[1], "--no-step-log", "--no-warnings"])
limits = {"before": get_limits()}
control = rightofway.attach(sys.argv[2], libsumo)
while libsumo.simulation.getTime() < 400:
    control.step()
    libsumo.simulationStep()
    if (current_limits := get_limits()) != limits["before"]:
        limits["attached"] = current_limits
control.detach()
print(json.dumps(limits | {"detached": get_limits()}))
"""


def run_python(site_directory, *arguments, extra_entry_points=()):
    """Run Python with the metadata that installing the example would write."""
    ((group, entry_points),) = PROJECT["entry-points"].items()
    lines = [f"[{group}]", *map(" = ".join, entry_points.items()), *extra_entry_points]
    metadata_directory = site_directory / "speed_harmonisation-0.1.0.dist-info"
    metadata_directory.mkdir(exist_ok=True)
    (metadata_directory / "entry_points.txt").write_text("\n".join(lines))
    paths = [site_directory, EXAMPLE_DIRECTORY, os.environ.get("PYTHONPATH")]
    python_path = os.pathsep.join(str(path) for path in paths if path)
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": python_path, "COLUMNS": "200"},
        capture_output=True,
        text=True,
    )


@pytest.fixture(scope="module")
def study_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    process = run_python(
        tmp_path_factory.mktemp("site"),
        *("-m", "rightofway", "study", "motorway", "--task", "harmonisation", "--out", directory),
        *("--seconds", 120, "--steps", 4000, "--min-limit-m-s", 12),
    )
    assert process.returncode == 0, process.stderr
    return directory


def get_learned_path(study_directory):
    rejected_path = study_directory / "rejected.safetensors"
    return rejected_path if rejected_path.exists() else study_directory / "controller.safetensors"


def test_a_study_trains_evaluates_and_reports_the_task(study_directory):
    results = json.loads((study_directory / "results.json").read_text())
    assert results["task"] == "harmonisation"
    assert results["settings"]["min_limit_m_s"] == 12
    assert set(results["controllers"]) == {"plan", "fixed-margin", "learned"}
    for metrics in results["controllers"].values():
        assert len(metrics["time_spent_veh_h"]) == 10
        assert min(metrics["time_spent_veh_h"]) > 0
    assert results["training"][-1]["steps"] >= 4000
    assert load_file(study_directory / "checkpoint.safetensors")["learner/shared"].any()
    report = (study_directory / "report.html").read_text("utf-8")
    assert "Speed harmonisation study" in report
    assert "not audited" in report


def test_attach_runs_the_learned_controller_until_detach(study_directory, tmp_path):
    scenario_path = json.loads((study_directory / "results.json").read_text())["scenario"]
    process = run_python(
        tmp_path, "-c", ATTACH_SCRIPT, scenario_path, get_learned_path(study_directory)
    )
    assert process.returncode == 0, process.stderr
    limits = json.loads(process.stdout.splitlines()[-1])
    for static_limit, limit in zip(limits["before"], limits["attached"], strict=True):
        assert min(static_limit, 12) <= limit <= static_limit
    assert limits["detached"] == limits["before"]


def test_falsify_names_the_task_that_it_does_not_cover(tmp_path):
    arguments = "falsify", "motorway", "--controller", "fixed-margin", "--out", tmp_path / "out"
    process = run_python(tmp_path, "-m", "rightofway", *arguments, "--seconds", 120)
    assert "falsify does not cover the harmonisation task" in process.stderr


def test_help_lists_the_task_and_invalid_entry_points_are_skipped(tmp_path):
    invalid_entry_points = [
        "missing = missing_module:TASK_SPEC",
        "duplicate = rightofway.tasks.ramps.config:TASK_SPEC",
    ]
    process = run_python(
        tmp_path, "-m", "rightofway", "study", "--help", extra_entry_points=invalid_entry_points
    )
    assert re.search("--min-limit-m-s .*The lowest speed limit", process.stdout)
    assert "missing_module:TASK_SPEC is skipped" in process.stderr
    assert "the ramps task already has" in process.stderr
