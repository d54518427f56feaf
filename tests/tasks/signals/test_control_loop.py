import json
import subprocess
import sys
from dataclasses import replace

import libsumo
import numpy as np
import pytest
import traci
from scenario_fixtures import BUSY_FLOWS, SHARED_DIRECTORY, build_crossroads, find_public_scenario

from rightofway import InputError, attach, evaluate, load_scenario, with_fallback
from rightofway.engine.sumo.engine import SumoEngine
from rightofway.engine.twin.simulator import Twin, TwinEngine, collect_trip_results
from rightofway.scenario.tools import SUMO_HOME
from rightofway.tasks.signals.config import SignalConfig
from rightofway.tasks.signals.evaluation import run_in_twin
from rightofway.tasks.signals.policy.buffers import FEATURE_COUNT
from rightofway.tasks.signals.policy.features import STAGE_CHANGE, create_initial_weights
from rightofway.tasks.signals.runtime.control_loop import SignalControlLoop
from rightofway.tasks.signals.runtime.controller import create_learned_controller
from rightofway.tasks.signals.runtime.twin_episode import run_episode, start_episode

UNTRAINED = create_learned_controller(create_initial_weights())


def test_a_compiled_episode_equals_stepping_the_engine(grid, grid_twin):
    signals, params = UNTRAINED.bind_network(grid.network, grid.programs)
    episode = start_episode(signals, grid_twin.create_state(2))
    run_episode(grid_twin.network_model, signals.tables, episode, params, 300)
    engine = TwinEngine(grid_twin.network_model, grid_twin.create_state(2))
    control = SignalControlLoop(engine, signals, params)
    for _ in range(300):
        control.step()
        engine.step()
    assert (
        collect_trip_results(engine.state).tolist() == collect_trip_results(episode.state).tolist()
    )


@pytest.mark.parametrize("step_s", [1, 0.25])
def test_every_controller_beats_a_poor_plan_legally_in_sumo(step_s, tmp_path):
    options = "--tls.cycle.time", "160", "--tls.allred.time", "2"
    path = build_crossroads(
        tmp_path,
        BUSY_FLOWS,
        lanes=2,
        seconds=600,
        netconvert=options,
        config=f'<step-length value="{step_s}"/>',
    )
    results = evaluate(
        path, ["plan", "actuated", "max-pressure", "longest-queue", UNTRAINED], seeds=[1]
    )
    delays = {name: metrics["delay_s"][0] for name, metrics in results["controllers"].items()}
    assert not any(results["faults"].values())
    assert max(delays, key=delays.get) == "plan"
    assert min(delays, key=delays.get) == "learned"


@pytest.mark.parametrize("weight", [-1e9, 1e9, np.nan])
def test_extreme_or_nan_weights_cause_no_fault_in_sumo(weight, tmp_path):
    weights = np.zeros(FEATURE_COUNT)
    weights[STAGE_CHANGE] = weight
    results = evaluate(
        build_crossroads(tmp_path, BUSY_FLOWS, seconds=600),
        create_learned_controller(weights),
        seeds=[1],
    )
    assert results["faults"] == {"learned": {}}


def test_the_audit_detects_a_long_wait_in_sumo(tmp_path):
    path = build_crossroads(
        tmp_path, BUSY_FLOWS, seconds=500, netconvert=("--tls.green.time", "200")
    )
    assert evaluate(path, "plan", seeds=[1])["faults"]["plan"]["long wait at red"] > 0


def record_signal_states(controller, sumo, warm_up_steps=0):
    control = attach(controller, sumo)
    for _ in range(warm_up_steps):
        sumo.simulationStep()
    states = []
    for _ in range(200):
        control.step()
        sumo.simulationStep()
        states.append(sumo.trafficlight.getRedYellowGreenState("c"))
    sumo.close()
    return states


def test_attach_does_the_same_on_libsumo_and_traci(tmp_path):
    command = [
        str(SUMO_HOME / "bin" / "sumo"),
        "-c",
        str(build_crossroads(tmp_path, {"we": 500, "ns": 400})),
        "--no-step-log",
    ]
    UNTRAINED.save(tmp_path / "controller.safetensors")
    libsumo.start(command)
    libsumo_states = record_signal_states(tmp_path / "controller.safetensors", libsumo)
    traci.start(command, label="test")
    assert (
        record_signal_states(str(tmp_path / "controller.safetensors"), traci.getConnection("test"))
        == libsumo_states
    )
    assert len(set(libsumo_states)) >= 4


@pytest.mark.parametrize("sensing", ["cameras", "loops", "connected"])
def test_reading_only_the_sensed_lanes_changes_no_reading(sensing, monkeypatch):
    controller = with_fallback(replace(UNTRAINED, config=SignalConfig(sensing=sensing)), "gap-out")

    def record_readings():
        libsumo.start(
            ["sumo", "-c", str(find_public_scenario("cologne8")), "--no-step-log", "--no-warnings"]
        )
        adapter, readings, detection_count = attach(controller, libsumo), [], 0
        control = adapter.control_loop
        for _ in range(200):
            adapter.step()
            readings += [table.tolist() for table in control.controller_state.readings]
            detection_count += len(control.engine.observe())
            libsumo.simulationStep()
        libsumo.close()
        return (readings, adapter.switches), detection_count

    restricted_readings, restricted_count = record_readings()
    monkeypatch.setattr(SumoEngine, "set_observed_lanes", lambda *_: None)
    full_readings, full_count = record_readings()
    assert restricted_readings == full_readings
    assert 0 < restricted_count < full_count


def test_attach_takes_over_in_the_middle_of_a_yellow(tmp_path):
    libsumo.start(["sumo", "-c", str(build_crossroads(tmp_path, BUSY_FLOWS)), "--no-step-log"])
    states = record_signal_states("max-pressure", libsumo, warm_up_steps=43)
    assert ["y" in state for state in states[:4]] == [True, True, True, False]


def test_attach_rejects_a_network_with_no_signals(tmp_path):
    libsumo.start(["sumo", "-c", str(build_crossroads(tmp_path, BUSY_FLOWS, "priority"))])
    with pytest.raises(InputError, match=r"city\.net\.xml.*no traffic signals"):
        attach("max-pressure", libsumo)
    libsumo.close()


def test_close_junctions_do_not_gridlock():
    runs = run_in_twin(
        Twin(load_scenario(find_public_scenario("ingolstadt21"))), UNTRAINED, list(range(12))
    )
    delays = [run.metrics["delay_s"] for run in runs]
    assert max(delays) < 1.5 * np.median(delays)


def test_an_independent_evaluator_agrees_with_evaluate(tmp_path):
    path, controller_path = find_public_scenario("grid"), tmp_path / "controller.safetensors"
    UNTRAINED.save(controller_path)
    reference = json.loads(
        subprocess.check_output(
            [sys.executable, SHARED_DIRECTORY / "judge.py", path, controller_path, "--seeds", "1"]
        )
    )
    metrics = evaluate(path, controller_path, seeds=[1])["controllers"][str(controller_path)]
    assert reference["faults"] == {}
    assert metrics["delay_s"][0] == pytest.approx(reference["delay_s"], abs=0.01)
    assert metrics["vehicles"][0] == reference["vehicles"]
