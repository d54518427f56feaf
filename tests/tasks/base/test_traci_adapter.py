"""`detach` and loaded states for ramps, vehicles and driving. Signals have their own tests."""

from contextlib import contextmanager

import libsumo
import pytest
from town_fixtures import load_small_town

from rightofway import attach, load_scenario
from rightofway.tasks.driving.runtime.baselines import DriverParams
from rightofway.tasks.driving.runtime.control_loop import DrivingController
from rightofway.tasks.ramps.runtime.controller import RampController
from rightofway.tasks.vehicles.controller import FleetController

DEFAULT_SPEED_MODE = 0b11111
CONTROLLERS = {
    "ramps": RampController("alinea", metadata={"law": {}}),
    "vehicles": FleetController("follower-stopper", metadata={"law": {}}),
    "driving": DrivingController("rule-based", metadata=DriverParams()._asdict()),
}


@contextmanager
def start_sumo(task):
    names = {"ramps": "motorway", "vehicles": "ring"}
    scenario = load_scenario(names[task]) if task in names else load_small_town()
    libsumo.start(["sumo", "-c", str(scenario.config.path), "--no-step-log", "--no-warnings"])
    try:
        yield
    finally:
        libsumo.close()


def run_steps(step_count, control=None):
    for _ in range(step_count):
        if control:
            control.step()
        libsumo.simulationStep()


def list_controlled_ids(task):
    """Return the meters or vehicles that SUMO does not control itself."""
    signals, vehicles = libsumo.trafficlight, libsumo.vehicle
    if task == "ramps":
        return [name for name in signals.getIDList() if signals.getProgram(name) == "online"]
    if task == "vehicles":
        return [
            name
            for name in vehicles.getIDList()
            if vehicles.getSpeedMode(name) != DEFAULT_SPEED_MODE
        ]
    return [name for name in vehicles.getIDList() if name.startswith("ambulance")]


@pytest.mark.parametrize("task", CONTROLLERS)
def test_detach_returns_control_to_sumo(task):
    with start_sumo(task):
        control = attach(CONTROLLERS[task], libsumo)
        run_steps(30, control)
        assert list_controlled_ids(task)
        control.detach()
        run_steps(10, control)
        assert list_controlled_ids(task) == []


@pytest.mark.parametrize("task", CONTROLLERS)
@pytest.mark.parametrize("saved_step", [10, 100], ids=["earlier", "later"])
@pytest.mark.parametrize("is_detached", [False, True])
def test_adapter_handles_a_loaded_state(task, saved_step, is_detached, tmp_path):
    state_path = str(tmp_path / "state.xml")
    with start_sumo(task):
        run_steps(saved_step)
        libsumo.simulation.saveState(state_path)
    with start_sumo(task):
        control = attach(CONTROLLERS[task], libsumo)
        run_steps(30, control)
        controlled_count = len(list_controlled_ids(task))
        libsumo.simulation.loadState(state_path)
        if is_detached:
            control.detach()
        run_steps(10, control)
        assert len(list_controlled_ids(task)) == (0 if is_detached else controlled_count)
