"""The files under format-3/nema were stored with the illegal stage 3+4. Never regenerate them."""

import shutil

import numpy as np
import pytest
from scenario_fixtures import NEMA_SCENARIO

import rightofway
from rightofway.storage import formats
from rightofway.tasks.api import load_controller
from rightofway.tasks.signals.runtime.signal_system import SignalSystem

STORED_DIRECTORY = NEMA_SCENARIO.parents[1]
ILLEGAL_STAGE, PHASE_4 = "GGrrGGrr", "GGrrrrrr"


@pytest.fixture(scope="module")
def scenario():
    return rightofway.load_scenario(NEMA_SCENARIO)


def test_each_stage_keeps_its_bias_and_phase_4_takes_the_illegal_stages(scenario):
    controller = load_controller(STORED_DIRECTORY / "default" / "controller.safetensors")
    expected = dict(zip(controller.tuned_stages["c"], controller.parameters["biases"], strict=True))
    expected[PHASE_4] = expected.pop(ILLEGAL_STAGE)
    signals, params = controller.bind_network(scenario.network, scenario.programs)
    assert dict(zip(signals.rules_by_signal["c"].stages, params.biases, strict=True)) == expected
    assert np.count_nonzero(params.biases) > 1


def test_a_timing_plan_serves_phase_4_in_place_of_the_illegal_stage(scenario):
    controller = load_controller(STORED_DIRECTORY / "webster.safetensors")
    migrated = controller.migrate_to(SignalSystem(scenario.network, scenario.programs))
    before, after = (dict(version.timing_plan["c"].slots) for version in (controller, migrated))
    assert (
        list(after) == [stage.replace(ILLEGAL_STAGE, PHASE_4) for stage in before] != list(before)
    )
    assert sum(after.values()) >= sum(before.values())


@pytest.mark.parametrize(
    "name", ["default/controller", "es/controller", "dqn/controller", "webster"]
)
def test_a_stored_controller_runs_with_no_fault_and_round_trips(name, scenario, tmp_path):
    stored = STORED_DIRECTORY / f"{name}.safetensors"
    load_controller(stored).save(tmp_path / "again")
    results = rightofway.evaluate(scenario, {"stored": stored}, seeds=[1])
    assert results["faults"] == {"stored": {}}
    assert results["controllers"]["stored"]["arrived"][0] > 0.7
    twin_results = rightofway.evaluate(
        scenario, [stored, tmp_path / "again"], engine="twin", seeds=[1]
    )
    first, second = twin_results["controllers"].values()
    assert first == second


@pytest.mark.parametrize("name", ["default", "es", "dqn"])
def test_a_stored_run_resumes_twice(name, tmp_path):
    run = shutil.copytree(STORED_DIRECTORY / name, tmp_path / "run")
    for _ in range(2):  # the second resumes from the migrated checkpoint
        steps = formats.load_tensors(run / "checkpoint.safetensors", "signals")[0]["curve"][-1][
            "steps"
        ]
        curve = rightofway.train(NEMA_SCENARIO, run, resume=True, steps=steps + 5000).record[
            "training"
        ]
        assert curve[-1]["steps"] > steps
        assert curve[-1]["delay_s"] < 2 * min(row["delay_s"] for row in curve)
